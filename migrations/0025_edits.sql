-- +goose Up
-- A connection's key changes with its platform account. Its identity lasts until it is deleted or given another connector.
-- last_save is the name that the author of its last save gave that save.
ALTER TABLE connections
    ADD COLUMN identity uuid NOT NULL DEFAULT gen_random_uuid(),
    ADD COLUMN last_save text NOT NULL DEFAULT '';

-- A secret's revision changes with its value, and says nothing about that value.
ALTER TABLE connection_secrets ADD COLUMN revision uuid NOT NULL DEFAULT gen_random_uuid();
