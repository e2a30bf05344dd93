-- +goose Up

-- A period in which a chat has had one workspace, Drive folder, remote and account. The sync's
-- state on disk counts only under the key that it was confirmed for, so without the row a sync asks again.
CREATE TABLE drive_pairings (
    chat text COLLATE "C" PRIMARY KEY REFERENCES chats ON DELETE CASCADE,
    -- Empty for a pairing that is older than this table.
    key text NOT NULL DEFAULT gen_random_uuid()::text,
    -- Rises with each pass, which shows when the state on disk is older.
    serial bigint NOT NULL DEFAULT 0,
    last_pass json,
    -- The last pass failed, or waits for an answer.
    stopped boolean NOT NULL DEFAULT false
);

INSERT INTO drive_pairings (chat, key, last_pass)
SELECT id, '', drive_pass FROM chats LEFT JOIN chat_services ON chat = id WHERE drive_folder <> '';

-- +goose StatementBegin
CREATE FUNCTION end_drive_pairing() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM drive_pairings WHERE chat = NEW.id;
    RETURN NULL;
END $$;
-- +goose StatementEnd

-- A trigger, so that no way of changing either folder can miss it.
CREATE TRIGGER chats_end_drive_pairing AFTER UPDATE OF workdir, drive_folder ON chats
    FOR EACH ROW WHEN (OLD.workdir <> NEW.workdir OR OLD.drive_folder <> NEW.drive_folder) EXECUTE FUNCTION end_drive_pairing();

-- A binary that knows no pairing must sync nothing, so the switch moves from "enabled", which it reads, to "syncs".
-- The JSON is edited as text, since PostgreSQL's JSON operators refuse an escaped NUL.
LOCK TABLE settings IN SHARE ROW EXCLUSIVE MODE;
UPDATE settings SET value = replace(value::text, '"enabled":', '"syncs":')::json WHERE name = 'drive/';

-- +goose StatementBegin
CREATE FUNCTION convert_drive_settings() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.value := replace(NEW.value::text, '"enabled":',
        format('"generation":%s,"syncs":', coalesce(substring(OLD.value::text FROM '"generation":([0-9]+)')::bigint, 0) + 1));
    DELETE FROM drive_pairings;
    RETURN NEW;
END $$;
-- +goose StatementEnd

-- Such a binary cannot turn its sync on again. Its save may change the remote or the account, and so ends every pairing.
CREATE TRIGGER settings_convert_drive BEFORE INSERT OR UPDATE OF value ON settings
    FOR EACH ROW WHEN (NEW.name = 'drive/' AND strpos(NEW.value::text, '"enabled":') > 0) EXECUTE FUNCTION convert_drive_settings();
