-- +goose Up

-- account is the platform account that the connector named. The other two are generations: the one whose save last
-- changed the secrets or settings, until the connector has named its account under them; and the first whose
-- messages are known to be of this account.
ALTER TABLE connections ADD COLUMN account text NOT NULL DEFAULT '',
    ADD COLUMN unconfirmed_from bigint NOT NULL DEFAULT 0, ADD COLUMN account_from bigint NOT NULL DEFAULT 0;
-- A connection that has been restarted by a save may have been given another account's token.
UPDATE connections SET unconfirmed_from = generation WHERE generation > 1;

-- The generation of the connection that received the message.
ALTER TABLE inbox ADD COLUMN generation bigint NOT NULL DEFAULT 0;

-- doubted is set while a part that may have arrived is being retried.
ALTER TABLE outbox ADD COLUMN retries integer NOT NULL DEFAULT 0, ADD COLUMN doubted boolean NOT NULL DEFAULT false;

-- The keys that connections have had. Each is known as its id, "~" and the key, which no connection can be named.
CREATE TABLE former_connections (
    key bigint PRIMARY KEY,
    id text COLLATE "C" NOT NULL,
    -- Set while the connection exists under another key, and would get this one back with this platform account.
    account text,
    -- Why it ended, as catalog.Cause has it. It is empty if an earlier version ended it.
    cause text NOT NULL DEFAULT '',
    ended_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

CREATE INDEX former_connections_by_id ON former_connections (id);

INSERT INTO former_connections (key, id, ended_at)
SELECT connection_key, min(connection), now() FROM (
    SELECT connection_key, connection FROM inbox UNION SELECT connection_key, connection FROM outbox UNION SELECT connection_key, connection FROM chats
) named WHERE connection_key <> 0 AND connection_key NOT IN (SELECT key FROM connections) GROUP BY 1;

-- These rows wait for their account to come back, so retire_connection removes them in place of a cascade.
-- Moves stay as long as the history does, since erasure must find every id of a conversation.
ALTER TABLE connection_state DROP CONSTRAINT connection_state_connection_key_fkey;
ALTER TABLE sender_links DROP CONSTRAINT sender_links_connection_key_fkey;
ALTER TABLE conversation_moves DROP CONSTRAINT conversation_moves_connection_key_fkey;

-- conversations and token_usage are unique by the connection's name, so their rows follow it when it changes.
-- Triggers do that, so that it also holds when a replica of an earlier version deletes a connection.
-- +goose StatementBegin
CREATE FUNCTION retire_connection() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A change of account has added the row already. Otherwise the connection is gone, with all of its accounts.
    INSERT INTO former_connections (key, id) VALUES (OLD.key, OLD.id) ON CONFLICT DO NOTHING;
    IF FOUND THEN
        DELETE FROM connection_state WHERE connection_key IN (SELECT key FROM former_connections WHERE id = OLD.id);
        DELETE FROM sender_links WHERE connection_key IN (SELECT key FROM former_connections WHERE id = OLD.id);
        UPDATE former_connections SET account = NULL WHERE id = OLD.id AND account IS NOT NULL;
    END IF;
    UPDATE conversations SET connection = OLD.id || '~' || OLD.key WHERE connection = OLD.id;
    UPDATE token_usage SET connection = OLD.id || '~' || OLD.key WHERE connection = OLD.id;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION revive_connection() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM former_connections WHERE key = NEW.key;
    IF FOUND THEN
        UPDATE conversations SET connection = NEW.id WHERE connection = NEW.id || '~' || NEW.key;
        UPDATE token_usage SET connection = NEW.id WHERE connection = NEW.id || '~' || NEW.key;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER retire AFTER DELETE ON connections FOR EACH ROW EXECUTE FUNCTION retire_connection();
CREATE TRIGGER revive AFTER INSERT ON connections FOR EACH ROW EXECUTE FUNCTION revive_connection();

-- List again, by key, the conversations that a former connection has a message in.
CREATE TEMPORARY TABLE listed_again ON COMMIT DROP AS
WITH mixed AS (
    SELECT connection, conversation_id FROM inbox WHERE connection_key IN (SELECT key FROM former_connections)
    UNION SELECT connection, conversation_id FROM outbox WHERE connection_key IN (SELECT key FROM former_connections)
), messages AS (
    -- The JSON operators refuse an escaped NUL.
    SELECT connection, conversation_id, connection_key, id, left(text, 200) AS text, received_at AS at,
        regexp_replace(details::text, '(\\\\)|\\u0000', '\1', 'g')::json AS details
    FROM inbox JOIN mixed USING (connection, conversation_id)
    UNION ALL
    SELECT connection, conversation_id, connection_key, id, left(text, 200), created_at, NULL
    FROM outbox JOIN mixed USING (connection, conversation_id) WHERE action = ''
)
SELECT connection, conversation_id, connection_key, max(id) AS last_id, max(at) AS last_at, (array_agg(text ORDER BY id DESC))[1] AS last_text,
    (array_agg(details ->> 'conversation_name' ORDER BY id DESC) FILTER (WHERE details ->> 'conversation_name' <> ''))[1] AS name,
    (array_agg(details ->> 'private' = 'true' ORDER BY id DESC) FILTER (WHERE details IS NOT NULL))[1] AS private
FROM messages GROUP BY 1, 2, 3;

DELETE FROM conversations WHERE (connection, conversation_id) IN (SELECT connection, conversation_id FROM listed_again);

INSERT INTO conversations (connection, conversation_id, name, private, last_id, last_text, last_at)
SELECT CASE WHEN connection_key IN (SELECT key FROM connections) THEN connection ELSE connection || '~' || connection_key END,
    conversation_id, coalesce(name, ''), coalesce(private, false), last_id, last_text, last_at
FROM listed_again;

-- What is left of a deleted connection has no messages that tell its key.
UPDATE conversations SET connection = connection || '~0' WHERE connection NOT LIKE '%~%' AND connection NOT IN (SELECT id FROM connections);

-- Where the name is in use again, the former connection's runs tell its share of the tokens.
WITH spent AS (
    SELECT connection, connection_key, (started_at AT TIME ZONE 'UTC')::date AS day, sum(input_tokens) AS input, sum(output_tokens) AS output
    FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat
    WHERE connection_key IN (SELECT key FROM former_connections) AND connection IN (SELECT id FROM connections) AND input_tokens + output_tokens > 0
        AND started_at IS NOT NULL
    GROUP BY 1, 2, 3
), reduced AS (
    UPDATE token_usage u SET input = greatest(u.input - total.input, 0), output = greatest(u.output - total.output, 0)
    FROM (SELECT connection, day, sum(input) AS input, sum(output) AS output FROM spent GROUP BY 1, 2) total
    WHERE u.connection = total.connection AND u.day = total.day
)
INSERT INTO token_usage (connection, day, input, output) SELECT connection || '~' || connection_key, day, input, output FROM spent;

UPDATE token_usage SET connection = connection || '~' || coalesce((SELECT max(key) FROM former_connections WHERE id = connection), 0)
WHERE connection <> '' AND connection NOT LIKE '%~%' AND connection NOT IN (SELECT id FROM connections);
