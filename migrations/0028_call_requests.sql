-- +goose Up

ALTER TABLE invocations
    -- The requests that have left, or may have. Each is written before it is sent, and holds none of the call's data.
    ADD COLUMN requests jsonb NOT NULL DEFAULT '[]',
    -- Sealed: the path of each of those requests.
    ADD COLUMN paths bytea,
    -- The operator who made the call by hand, with no agent.
    ADD COLUMN tried_by jsonb;

CREATE INDEX invocations_by_run ON invocations (run, seq) WHERE run IS NOT NULL;
