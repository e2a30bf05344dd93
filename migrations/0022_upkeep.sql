-- +goose Up

-- Retention asks of each old row whether something open still needs it. These indexes make each answer one lookup.

-- The handles in a send's files. The JSON is searched as text, since PostgreSQL's JSON operators refuse an escaped NUL.
-- +goose StatementBegin
CREATE FUNCTION file_handles(files json) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY(SELECT found[1] FROM regexp_matches(files::text, '"handle" *: *"([^"]*)"', 'g') AS found)
$$;
-- +goose StatementEnd

CREATE INDEX outbox_by_file ON outbox USING gin (file_handles(files)) WITH (fastupdate = off) WHERE strpos(files::text, '"handle"') > 0;
CREATE INDEX outbox_replies ON outbox (connection_key, conversation_id, id) WHERE status = 'sent' AND action = '' AND author <> 'the host';
CREATE INDEX approvals_pending_by_session ON approvals (session) WHERE status = 'pending';
CREATE INDEX invocations_open_by_run ON invocations (run) WHERE state IN ('reconciliation_required', 'running', 'awaiting_approval');

-- The latest sweep that ran to its end, on any replica.
CREATE TABLE last_sweep (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- The revision of the retention that it applied.
    revision text NOT NULL,
    began_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL DEFAULT now(),
    failed   boolean NOT NULL,
    tables   json NOT NULL
);

-- The chats that were erased, and whose folders may still be on the disk.
CREATE TABLE erased_chats (
    chat_id        text COLLATE "C" PRIMARY KEY,
    connection     text COLLATE "C" NOT NULL,
    connection_key bigint NOT NULL,
    erased_at      timestamptz NOT NULL DEFAULT now(),
    -- Why the latest try left them there.
    error          text NOT NULL DEFAULT ''
);

-- The restarts that were asked for, so that every replica can show and cancel them.
CREATE TABLE restarts (
    id           text PRIMARY KEY,
    replica      text NOT NULL,
    replica_name text NOT NULL,
    cause        text NOT NULL,
    asked_by     text NOT NULL,
    asked_at     timestamptz NOT NULL DEFAULT now(),
    deadline     timestamptz NOT NULL,
    state        text NOT NULL DEFAULT 'waiting',
    -- Whether the replica starts no turns at present, and the work that it waits for.
    pausing      boolean NOT NULL DEFAULT false,
    work         json NOT NULL DEFAULT '[]',
    reason       text NOT NULL DEFAULT '',
    ended_at     timestamptz
);
