-- +goose Up

-- What one person's turns are shown in place of a session's entries up to and including the one with the id "through".
CREATE TABLE summaries (
    session text NOT NULL REFERENCES sessions ON DELETE CASCADE,
    person text NOT NULL,
    through bigint NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (session, person)
);

-- What a run had to do without, for operators.
ALTER TABLE runs ADD COLUMN notice text NOT NULL DEFAULT '';
