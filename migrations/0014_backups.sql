-- +goose Up

-- The master keys that rotations have replaced, each sealed under the present one. Earlier backups need them.
CREATE TABLE retired_keys (
    id     text PRIMARY KEY,
    sealed bytea NOT NULL
);

-- While this has its row, the host was restored and does nothing.
CREATE TABLE restore_hold (
    only_row        boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    backup_taken_at timestamptz NOT NULL,
    restored_at     timestamptz NOT NULL DEFAULT now(),
    -- What schema_compatibility says again once the host is released. Until then it keeps out binaries that know no hold.
    oldest_binary   bigint NOT NULL,
    -- The chats whose turns or unread messages the restore closed.
    unanswered      text[] NOT NULL
);

-- The --workspace-root of the last start, or empty for the default, so that a backup finds the workspaces.
CREATE TABLE workspace_root (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    path     text NOT NULL
);
