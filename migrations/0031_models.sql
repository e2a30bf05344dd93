-- +goose Up

-- The name of the model that answers a connection's chats, or '' for the default one.
ALTER TABLE connections ADD COLUMN model text NOT NULL DEFAULT '';

-- The part of the input that the provider read from its cache.
ALTER TABLE runs ADD COLUMN cached_tokens bigint NOT NULL DEFAULT 0;
ALTER TABLE token_usage ADD COLUMN cached bigint NOT NULL DEFAULT 0;
