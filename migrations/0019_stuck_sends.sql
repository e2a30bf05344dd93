-- +goose Up

-- Every row met the narrower check, so none needs to be read.
ALTER TABLE outbox DROP CONSTRAINT outbox_status_check,
    ADD CONSTRAINT outbox_status_check CHECK (status IN ('queued', 'sent', 'failed', 'unknown', 'cancelled')) NOT VALID,
    -- Who cancelled the entry. It stays queued until its attempt in flight, if it has one, has ended.
    ADD COLUMN cancelled_by text,
    -- When the attempt in flight began. A crash leaves it set.
    ADD COLUMN sending_since timestamptz,
    -- When an operator last queued the entry again.
    ADD COLUMN retried_at timestamptz,
    -- When the entry last became failed or unknown.
    ADD COLUMN failed_at timestamptz;

CREATE INDEX outbox_queued ON outbox (id) WHERE status = 'queued';
CREATE INDEX outbox_heads ON outbox (connection_key, queue) WHERE due_at IS NOT NULL;
CREATE INDEX outbox_cancelling ON outbox (id) WHERE status = 'queued' AND cancelled_by IS NOT NULL;
CREATE INDEX outbox_undelivered ON outbox (status, id) WHERE status IN ('failed', 'unknown', 'cancelled');

-- A destination has a row from a failed attempt until a send succeeds. The row speaks of one generation of its settings.
CREATE TABLE send_failures (
    connection_key bigint PRIMARY KEY,
    generation bigint NOT NULL,
    reason text NOT NULL,
    -- How much speaks against the destination. A refusal that may concern only its message counts for little.
    strikes integer NOT NULL,
    since timestamptz NOT NULL DEFAULT now()
);
