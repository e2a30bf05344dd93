-- +goose Up

-- The connections whose calls are being traced. A row whose time has passed means nothing.
CREATE TABLE connection_traces (
    connection_key bigint PRIMARY KEY REFERENCES connections ON DELETE CASCADE,
    ends_at timestamptz NOT NULL
);

CREATE TABLE trace_lines (
    id bigint GENERATED ALWAYS AS IDENTITY,
    connection_key bigint NOT NULL REFERENCES connections ON DELETE CASCADE,
    at timestamptz NOT NULL,
    replica text NOT NULL,
    failed boolean NOT NULL,
    text text NOT NULL,
    -- A request's path may name a conversation or a person, so it is kept apart from the text.
    path text NOT NULL,
    PRIMARY KEY (connection_key, id)
);

CREATE TABLE crashed_inputs (
    id bigint GENERATED ALWAYS AS IDENTITY,
    connection_key bigint NOT NULL REFERENCES connections ON DELETE CASCADE,
    -- The time of the latest crash on this input, and how many there were.
    at timestamptz NOT NULL,
    times bigint NOT NULL,
    op text NOT NULL,
    version text NOT NULL,
    digest text NOT NULL,
    cause text NOT NULL,
    -- The input came from the platform while the connection did not admit everyone.
    unscreened boolean NOT NULL,
    size bigint NOT NULL,
    -- The envelope, or NULL if it was too large.
    sealed bytea,
    PRIMARY KEY (connection_key, id)
);
