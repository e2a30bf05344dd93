-- +goose Up

-- What a module answers to "tools" without a connection. It is NULL until the module has been asked.
ALTER TABLE connector_versions ADD COLUMN operations bytea;

-- The plugin folder does not install these again.
CREATE TABLE removed_modules (
    digest text PRIMARY KEY
);

-- Each move of connections from one version of their connector to another.
CREATE TABLE releases (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connector text COLLATE "C" NOT NULL,
    kind text NOT NULL,
    from_digest text NOT NULL,
    from_version text NOT NULL,
    digest text NOT NULL,
    version text NOT NULL,
    state text NOT NULL,
    cause text NOT NULL DEFAULT '',
    started_by text NOT NULL,
    started_at timestamptz NOT NULL,
    deadline timestamptz NOT NULL,
    -- Since when every connection has been running.
    steady_since timestamptz
);

CREATE INDEX releases_by_connector ON releases (connector, id);
CREATE UNIQUE INDEX releases_being_checked ON releases (connector) WHERE state = 'checking';

-- The build that "connector dev" keeps active, and the version that it replaced.
CREATE TABLE dev_builds (
    connector text COLLATE "C" PRIMARY KEY,
    digest text NOT NULL REFERENCES connector_versions ON DELETE CASCADE,
    earlier text NOT NULL,
    expires_at timestamptz NOT NULL
);

ALTER TABLE connections
    -- The digest of the version that the connection runs in place of the active one.
    ADD COLUMN trial text NOT NULL DEFAULT '',
    -- What a release that is being checked expects of the connection, and why the connection has failed it.
    ADD COLUMN expected text NOT NULL DEFAULT '',
    ADD COLUMN check_failure text NOT NULL DEFAULT '',
    -- Earlier generations may no longer write state, since it has been restored or reset.
    ADD COLUMN state_from bigint NOT NULL DEFAULT 0;

-- What it takes to put a connection back on a version that it has left.
CREATE TABLE restore_points (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    connection_key bigint NOT NULL REFERENCES connections ON DELETE CASCADE,
    from_digest text NOT NULL,
    release bigint NOT NULL,
    -- The release that has undone it. That may still be rolled back itself.
    undone_by bigint NOT NULL DEFAULT 0,
    -- The changes to settings and secrets, or NULL if there were none.
    sealed bytea
);

CREATE INDEX restore_points_by_connection ON restore_points (connection_key, id);

-- A connection's state as a version left it. It is copied just before a later version first changes it.
CREATE TABLE state_copies (
    restore_point bigint PRIMARY KEY REFERENCES restore_points ON DELETE CASCADE,
    connection_key bigint NOT NULL,
    -- The first generation of the later version.
    generation bigint NOT NULL,
    taken_at timestamptz,
    keys bytea[],
    contents bytea[]
);

CREATE INDEX state_copies_by_connection ON state_copies (connection_key);
CREATE INDEX state_copies_by_age ON state_copies (taken_at);
