-- +goose Up

-- connection_key is the chat's, or 0, and lets connections take turns. A run is repeatable from its start until it
-- changes something. If it is interrupted before that, a new run takes its place, with the next attempt number.
ALTER TABLE runs
    ADD COLUMN connection_key bigint NOT NULL DEFAULT 0,
    ADD COLUMN repeatable boolean NOT NULL DEFAULT false,
    ADD COLUMN attempt integer NOT NULL DEFAULT 1,
    ADD COLUMN repeated_as text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN progress text NOT NULL DEFAULT '',
    ADD COLUMN idempotency_key text;

UPDATE runs SET connection_key = c.connection_key FROM sessions s JOIN chats c ON c.id = s.chat WHERE s.id = runs.session AND status = 'queued';

CREATE INDEX runs_queued_by_connection ON runs (connection_key, due_at, seq) WHERE status = 'queued';
CREATE INDEX runs_queued_by_session ON runs (session, due_at, seq) WHERE status = 'queued';
CREATE UNIQUE INDEX runs_by_idempotency_key ON runs (session, idempotency_key) WHERE idempotency_key IS NOT NULL;

-- What the agent did with a received message. Several messages may have one run. reply is the host's own, in the outbox.
CREATE TABLE inputs (
    message bigint PRIMARY KEY REFERENCES inbox ON DELETE CASCADE,
    handling text NOT NULL,
    run text COLLATE "C" NOT NULL DEFAULT '',
    reply bigint NOT NULL DEFAULT 0
);

CREATE INDEX inputs_by_run ON inputs (run) WHERE run <> '';

-- Messages that the agent's cursor has passed, and that wait for their connection's turn to be handled.
CREATE TABLE backlog (
    message bigint PRIMARY KEY REFERENCES inbox ON DELETE CASCADE,
    connection_key bigint NOT NULL
);

CREATE INDEX backlog_by_connection ON backlog (connection_key, message);

-- Messages up to this one were handled before inputs were recorded.
ALTER TABLE agent_cursor ADD COLUMN inputs_after bigint NOT NULL DEFAULT 0;
UPDATE agent_cursor SET inputs_after = after;

-- How far into its conversation's inbox and outbox a transcript reaches. NULL stands for the time of its last entry.
-- In a whole thread, every message is meant for the agent.
ALTER TABLE sessions
    ADD COLUMN last_received bigint,
    ADD COLUMN last_sent bigint,
    ADD COLUMN whole_thread boolean NOT NULL DEFAULT false;

-- The row of the inbox or the outbox that an entry stands for, or 0.
ALTER TABLE entries ADD COLUMN message bigint NOT NULL DEFAULT 0;
CREATE INDEX entries_by_message ON entries (message) WHERE message <> 0;
CREATE INDEX entries_inputs ON entries (run) WHERE kind IN ('message', 'wake_up');

-- An entry takes its outcome from the outbox when it is read. This keeps that outcome when the outbox's row goes first.
-- +goose StatementBegin
CREATE FUNCTION keep_outcome() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE entries SET outcome = CASE WHEN OLD.status = 'unknown' OR OLD.message_ids <> '{}' THEN 'uncertain' ELSE 'undelivered' END
    WHERE message = OLD.id AND message <> 0;
    RETURN NULL;
END $$;
-- +goose StatementEnd

CREATE TRIGGER keep_outcome AFTER DELETE ON outbox FOR EACH ROW WHEN (OLD.status <> 'sent') EXECUTE FUNCTION keep_outcome();
