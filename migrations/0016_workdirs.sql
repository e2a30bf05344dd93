-- +goose Up

-- Each use of a custom workspace checks that no other chat has that folder, and that no connection has its name.
CREATE INDEX chats_with_workdir ON chats (id) WHERE workdir <> '';
CREATE INDEX chats_by_folder_name ON chats (lower(connection));
