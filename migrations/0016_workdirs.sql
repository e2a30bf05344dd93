-- +goose Up

-- Each use of a custom workspace checks that no other chat has that folder, and that no connection has its name.
CREATE INDEX chats_with_workdir ON chats (id) WHERE workdir <> '';
CREATE INDEX chats_by_folder_name ON chats (lower(connection));

-- The conversations whose turns have had an INSTRUCTIONS.md in this workspace, and so are held if it disappears.
CREATE TABLE instructed_chats (
    chat text COLLATE "C" PRIMARY KEY REFERENCES chats ON DELETE CASCADE,
    workdir text NOT NULL,
    -- False until a host has looked into the workspace of a conversation that is older than this table.
    seen boolean NOT NULL DEFAULT true
);

INSERT INTO instructed_chats SELECT id, workdir, false FROM chats WHERE connection_key <> 0;
