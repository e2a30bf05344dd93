-- +goose Up

-- A name can be given out again. The key cannot, so nothing passes from an operator to their successor.
ALTER TABLE operators ADD COLUMN key bigint GENERATED ALWAYS AS IDENTITY UNIQUE;

-- The CASE keeps a sender's name, which may hold an escaped NUL, away from the JSON operators.
UPDATE runs SET author = (author::jsonb || jsonb_build_object('operator_key', o.key::text))::json FROM operators o
WHERE o.name = CASE WHEN author::text LIKE '{"operator":%' THEN author ->> 'operator' END
    AND o.created_at <= coalesce(runs.started_at, runs.due_at);

-- A token with an admin's whole authority keeps it.
UPDATE operator_tokens SET permissions = permissions || '{results:read}' WHERE cardinality(permissions) = 19;

-- What kind of event an entry is, whose it is, and whether the rest of its chat may see it. An entry without a kind
-- takes these from its run when it is read.
ALTER TABLE entries
    ADD COLUMN kind text NOT NULL DEFAULT '',
    ADD COLUMN person text NOT NULL DEFAULT '',
    ADD COLUMN private boolean NOT NULL DEFAULT false,
    ADD COLUMN outcome text NOT NULL DEFAULT '';

CREATE INDEX entries_answers ON entries (run) WHERE kind = 'answer';

-- held says why a queued run cannot start. It is tried again at retry_at.
ALTER TABLE runs
    ADD COLUMN person text NOT NULL DEFAULT '',
    ADD COLUMN held text NOT NULL DEFAULT '',
    ADD COLUMN retry_at timestamptz;

-- Sealed fingerprints of secrets that were replaced or deleted, so that they stay masked where someone typed them.
CREATE TABLE former_secrets (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sealed bytea NOT NULL
);
