-- +goose Up

-- An answer that its chat sees while it is written. The row goes once an outbox entry has taken its messages over, or they are removed.
CREATE TABLE partial_answers (
    -- The outbox's ids come from the same sequence, so they show which entries were queued later.
    id bigint PRIMARY KEY DEFAULT nextval('message_ids'),
    connection_key bigint NOT NULL REFERENCES connections ON DELETE CASCADE,
    conversation_id text COLLATE "C" NOT NULL,
    queue text COLLATE "C" NOT NULL,
    thread_id text NOT NULL,
    reply_to text NOT NULL,
    delivery_key text NOT NULL,
    -- The run that writes it, or NULL once that has stopped writing.
    writer text UNIQUE,
    text text NOT NULL,
    -- Set if the chat shows the text, or as much of it as it can.
    settled boolean NOT NULL DEFAULT false,
    -- The outbox entry that has the whole answer, or 0.
    entry bigint NOT NULL DEFAULT 0,
    -- The platform's messages that show it.
    messages json NOT NULL DEFAULT '[]',
    requests integer NOT NULL DEFAULT 0,
    -- The failed attempts since the last success.
    tries integer NOT NULL DEFAULT 0,
    due_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX partial_answers_by_connection ON partial_answers (connection_key);
CREATE INDEX partial_answers_by_entry ON partial_answers (entry);
