-- +goose Up

-- What has changed, for event streams. A row holds ids only. It has no foreign keys, since it may report a deletion.
CREATE TABLE events (
    -- The transaction that wrote the row. Ids do not commit in order, so readers go by this.
    xid            xid8 NOT NULL DEFAULT pg_current_xact_id(),
    id             bigint GENERATED ALWAYS AS IDENTITY,
    at             timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind           text NOT NULL,
    subject        text NOT NULL,
    -- These say who may see the event.
    connection_key bigint NOT NULL DEFAULT 0,
    route          text NOT NULL DEFAULT '',
    chat           text NOT NULL DEFAULT '',
    session        text NOT NULL DEFAULT '',
    operator_key   bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (xid, id)
);

ALTER TABLE approvals
    -- Set with the status 'expired' if the call stopped waiting before its time was up.
    ADD COLUMN stopped boolean NOT NULL DEFAULT false,
    ADD COLUMN outcome text NOT NULL DEFAULT '';
