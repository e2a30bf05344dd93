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

-- The name of a private chat's person, once retention has deleted all of their messages.
ALTER TABLE conversations ADD COLUMN person text NOT NULL DEFAULT '';

-- The name or user name of a received message's sender, or NULL. The JSON operators refuse an escaped NUL.
-- +goose StatementBegin
CREATE FUNCTION sender_name(details json) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    sender json := regexp_replace(details::text, '(\\\\)|\\u0000', '\1', 'g')::json;
BEGIN
    RETURN coalesce(nullif(sender ->> 'sender_name', ''), nullif(sender ->> 'sender_username', ''));
END $$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION keep_person() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE conversations c SET person = coalesce(sender_name(latest.details), '')
    FROM (SELECT DISTINCT ON (connection_key, conversation_id) connection, connection_key, conversation_id, details FROM deleted
        ORDER BY connection_key, conversation_id, id DESC) latest
    WHERE c.connection = coalesce((SELECT id FROM connections WHERE key = latest.connection_key), latest.connection || '~' || latest.connection_key)
        AND c.conversation_id = latest.conversation_id AND c.private AND c.name = ''
        AND NOT EXISTS (SELECT FROM inbox i
            WHERE i.connection = latest.connection AND i.conversation_id = latest.conversation_id AND i.connection_key = latest.connection_key OFFSET 0);
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER keep_person AFTER DELETE ON inbox REFERENCING OLD TABLE AS deleted FOR EACH STATEMENT EXECUTE FUNCTION keep_person();

-- The latest name that the platform gave a conversation; else the name of the person in a private chat; else its current id.
-- Lists call it for each row. Left to choose, PostgreSQL plans the query with the array again at every call.
-- +goose StatementBegin
CREATE FUNCTION conversation_name(of_connection text, of_key bigint, any_id text) RETURNS text LANGUAGE plpgsql STABLE
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    ids text[] := conversation_ids(of_key, any_id);
    listed_as text := coalesce((SELECT id FROM connections WHERE key = of_key), of_connection || '~' || of_key);
    listed record;
    sender text;
BEGIN
    -- One lookup for each id. With = ANY, the planner may read all of the connection's conversations.
    SELECT name, private, person, conversation_id INTO listed FROM unnest(ids) known,
        LATERAL (SELECT * FROM conversations WHERE connection = listed_as AND conversation_id = known OFFSET 0) c
    ORDER BY name <> '' DESC, private DESC, last_id DESC LIMIT 1;
    IF listed.name = '' AND listed.private THEN
        SELECT sender_name(details) INTO sender FROM inbox
        WHERE connection = of_connection AND conversation_id = listed.conversation_id AND connection_key = of_key ORDER BY id DESC LIMIT 1;
    END IF;
    RETURN coalesce(nullif(listed.name, ''), sender, nullif(listed.person, ''), ids[1]);
END $$;
-- +goose StatementEnd

-- What waits for a person is counted on every page, so the cost must not follow the history's size.
CREATE INDEX chats_handed_off ON chats (id) WHERE flag <> '';
CREATE INDEX chats_paused ON chats (id) WHERE paused;
CREATE INDEX runs_drafts ON runs (session) WHERE draft;
CREATE INDEX runs_held ON runs (due_at) WHERE status = 'queued' AND held <> '';

-- The name of the conversation in which a refused sender last wrote. Schema 8 reads every column of refused_senders, so that table can get no other.
CREATE TABLE refused_places (
    connection_key bigint NOT NULL,
    sender_id text NOT NULL,
    conversation_id text NOT NULL,
    name text NOT NULL,
    PRIMARY KEY (connection_key, sender_id),
    FOREIGN KEY (connection_key, sender_id) REFERENCES refused_senders ON DELETE CASCADE
);
