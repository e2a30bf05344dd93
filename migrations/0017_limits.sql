-- +goose Up

-- A large file is kept in chunks, so that nothing has to hold all of it. Its data is NULL, on which
-- an older binary fails where it would send an empty file, and its size is NULL until the last chunk is stored.
ALTER TABLE files ALTER COLUMN data DROP NOT NULL, ADD COLUMN size bigint;

CREATE TABLE file_chunks (
    file  text NOT NULL REFERENCES files ON DELETE CASCADE,
    -- The position of the chunk's first byte in the file.
    start bigint NOT NULL,
    data  bytea NOT NULL,
    PRIMARY KEY (file, start)
);
ALTER TABLE file_chunks ALTER COLUMN data SET STORAGE EXTERNAL;

-- Wrong passwords from before this time do not count against the operator.
ALTER TABLE operators ADD COLUMN password_reset_at timestamptz;
