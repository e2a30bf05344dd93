-- +goose Up

-- The operations that a connection last offered, and the rules that hold for them.
CREATE TABLE toolsets (
    connection_key bigint PRIMARY KEY REFERENCES connections ON DELETE CASCADE,
    -- Both change with content: the version counts, and the revision is never used again.
    version bigint NOT NULL,
    revision text NOT NULL,
    content bytea NOT NULL,
    -- The settings and the module that gave the operations, and what the connector read for them.
    source text NOT NULL,
    evidence bytea NOT NULL,
    -- When the last successful read began.
    checked_at timestamptz NOT NULL,
    -- When the last failed read began.
    failed_at timestamptz
);
