-- +goose Up

-- Rows keep the id that their conversation had when they were written. These functions join them when they are
-- read, so the result is the same whichever version wrote them. They are PL/pgSQL, which plans its queries once.

-- Every id that a conversation has had, given any of them. The first is its current id.
-- +goose StatementBegin
CREATE FUNCTION conversation_ids(of_key bigint, any_id text) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    latest text := coalesce((SELECT to_id FROM conversation_moves WHERE connection_key = of_key AND from_id = any_id), any_id);
BEGIN
    RETURN latest || ARRAY(SELECT from_id FROM conversation_moves WHERE connection_key = of_key AND to_id = latest);
END $$;
-- +goose StatementEnd

-- The latest name that the platform gave a conversation; else the name of the person in a private chat; else its current id.
-- +goose StatementBegin
CREATE FUNCTION conversation_name(of_connection text, of_key bigint, any_id text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    ids text[] := conversation_ids(of_key, any_id);
    listed_as text := coalesce((SELECT id FROM connections WHERE key = of_key), of_connection || '~' || of_key);
    listed record;
    sender json;
BEGIN
    SELECT name, private, conversation_id INTO listed FROM conversations
    WHERE connection = listed_as AND conversation_id = ANY(ids) ORDER BY name <> '' DESC, private DESC, last_id DESC LIMIT 1;
    IF listed.name = '' AND listed.private THEN
        -- The JSON operators refuse an escaped NUL.
        SELECT regexp_replace(details::text, '(\\\\)|\\u0000', '\1', 'g')::json INTO sender FROM inbox
        WHERE connection = of_connection AND conversation_id = listed.conversation_id AND connection_key = of_key ORDER BY id DESC LIMIT 1;
    END IF;
    RETURN coalesce(nullif(listed.name, ''), nullif(sender ->> 'sender_name', ''), nullif(sender ->> 'sender_username', ''), ids[1]);
END $$;
-- +goose StatementEnd

-- What waits for a person is counted on every page, so the cost must not follow the history's size.
CREATE INDEX chats_handed_off ON chats (id) WHERE flag <> '';
CREATE INDEX runs_drafts ON runs (session) WHERE draft;
CREATE INDEX runs_held ON runs (due_at) WHERE status = 'queued' AND held <> '';
