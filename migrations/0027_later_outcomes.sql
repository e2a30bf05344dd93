-- +goose Up

-- The outbox entry that a tool call queued. The call's outcome is read from it.
ALTER TABLE entries ADD COLUMN send bigint NOT NULL DEFAULT 0;
ALTER TABLE approvals ADD COLUMN send bigint NOT NULL DEFAULT 0;

-- The configuration requests that replicas hold in memory, without their settings. A row that outlives its
-- replica says which chat to tell.
CREATE TABLE configuration_requests (
    id text PRIMARY KEY,
    replica text NOT NULL,
    run text NOT NULL,
    connection text NOT NULL,
    saving boolean NOT NULL DEFAULT false
);
