-- +goose Up

-- A name can be given out again. The key cannot, so nothing passes from an operator to their successor.
ALTER TABLE operators ADD COLUMN key bigint GENERATED ALWAYS AS IDENTITY UNIQUE;

-- The CASE keeps a sender's name, which may hold an escaped NUL, away from the JSON operators.
UPDATE runs SET author = (author::jsonb || jsonb_build_object('operator_key', o.key::text))::json FROM operators o
WHERE o.name = CASE WHEN author::text LIKE '{"operator":%' THEN author ->> 'operator' END
    AND o.created_at <= coalesce(runs.started_at, runs.due_at);

-- A token with an admin's whole authority keeps it.
UPDATE operator_tokens SET permissions = permissions || '{results:read}' WHERE cardinality(permissions) = 19;
