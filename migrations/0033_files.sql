-- +goose Up

-- A file's content is sealed under a key of its own, and that key under the master key. A sealed file has no data and no
-- file_chunks, so an older binary fails on it and never takes ciphertext for content.
--
-- origin is 'upload', 'agent' for a copy from a workspace, or 'received' for the copy of an attachment. owner is who
-- stored it, and is empty if an older binary did.
ALTER TABLE files
    ADD COLUMN sealed_key bytea,
    ADD COLUMN origin text NOT NULL DEFAULT 'upload',
    ADD COLUMN owner text NOT NULL DEFAULT '';

CREATE INDEX files_unsealed ON files (id) WHERE sealed_key IS NULL;

CREATE TABLE sealed_chunks (
    file   text NOT NULL REFERENCES files ON DELETE CASCADE,
    -- The position of the chunk's first byte in the file.
    start  bigint NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (file, start)
);
ALTER TABLE sealed_chunks ALTER COLUMN sealed SET STORAGE EXTERNAL;

-- The messages that carry a file, in the inbox or the outbox. A reference outlives its message, so that erasing the
-- conversation still finds the file.
CREATE TABLE file_references (
    file            text NOT NULL REFERENCES files ON DELETE CASCADE,
    message         bigint NOT NULL,
    connection_key  bigint NOT NULL,
    conversation_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (file, message)
);
CREATE INDEX file_references_by_conversation ON file_references (connection_key, conversation_id);

-- Triggers write the references, so that they are complete whichever version stores a file or a message.
-- +goose StatementBegin
CREATE FUNCTION refer_to_sent_files() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO file_references SELECT id, NEW.id, NEW.connection_key, NEW.conversation_id FROM files WHERE id = ANY(file_handles(NEW.files));
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER refer_to_sent_files AFTER INSERT ON outbox FOR EACH ROW WHEN (NEW.files::text <> '[]') EXECUTE FUNCTION refer_to_sent_files();

-- +goose StatementBegin
CREATE FUNCTION refer_to_received_file() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE files SET origin = 'received' WHERE id = NEW.id AND origin <> 'received';
    INSERT INTO file_references SELECT NEW.id, id, connection_key, conversation_id FROM inbox WHERE id = split_part(NEW.id, '-', 1)::bigint;
    RETURN NULL;
END $$;
-- +goose StatementEnd
CREATE TRIGGER refer_to_received_file AFTER INSERT ON files FOR EACH ROW WHEN (NEW.id ~ '^[0-9]{1,18}-[0-9]+$') EXECUTE FUNCTION refer_to_received_file();

UPDATE files SET origin = 'received' WHERE id ~ '^[0-9]{1,18}-[0-9]+$';

INSERT INTO file_references
SELECT files.id, inbox.id, connection_key, conversation_id FROM files JOIN inbox ON inbox.id = substring(files.id FROM '^([0-9]{1,18})-[0-9]+$')::bigint
UNION
SELECT files.id, outbox.id, connection_key, conversation_id FROM outbox, unnest(file_handles(outbox.files)) handle JOIN files ON files.id = handle
WHERE strpos(outbox.files::text, '"handle"') > 0;
