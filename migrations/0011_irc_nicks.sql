-- +goose Up

-- The IRC connector gave a private conversation its nick as an id. These marks tell it never to give such an id to
-- the nick's next holder, nor to deliver to it. A connection with too many for its state gets the mark for all nicks.
WITH known AS (
    SELECT key, conversation_id FROM connections JOIN conversations ON connection = id WHERE plugin = 'irc' AND private
    UNION
    -- A chat keeps its memory after its messages have expired.
    SELECT key, conversation_id FROM connections JOIN chats ON connection_key = key WHERE plugin = 'irc' AND conversation_id !~ '^[#&+!@]'
), counted AS (
    SELECT key, conversation_id, count(*) OVER (PARTITION BY key) AS total FROM known
)
INSERT INTO connection_state (connection_key, key, value)
SELECT DISTINCT key, convert_to('spent ' || CASE WHEN total > 2000 THEN '*' ELSE conversation_id END, 'UTF8'), '\xf5'::bytea FROM counted
ON CONFLICT DO NOTHING;

-- It names accounts in lower case. Of links that differ only in case, the latest stays.
DELETE FROM sender_links older USING sender_links newer, connections
WHERE key = older.connection_key AND plugin = 'irc' AND newer.connection_key = key AND lower(newer.sender_id) = lower(older.sender_id)
    AND (newer.linked_at, newer.sender_id) > (older.linked_at, older.sender_id);

UPDATE sender_links SET sender_id = lower(sender_id) FROM connections WHERE key = connection_key AND plugin = 'irc';
