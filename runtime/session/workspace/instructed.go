package workspace

import (
	"context"
	"os"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// The disk cannot tell instructions that were lost from ones that never existed, so the table
// instructed_chats remembers which conversations have had them, and in which workspace.

const codeMissingInstructions = "missing_instructions"

func missingInstructions(cause string) error {
	return fault.New(fault.Conflict, codeMissingInstructions,
		"this conversation has had an %s, and %s. Restore it, or choose in this chat's controls to go on without it", InstructionsFile, cause)
}

func blank(text string) bool { return strings.TrimSpace(text) == "" }

// expectsInstructions reports whether a conversation has had instructions in this workspace.
func expectsInstructions(ctx context.Context, q sqlx.QueryerContext, owner session.Owner, workdir string) (expects bool, err error) {
	if owner.OnPlatform() {
		err = sqlx.GetContext(ctx, q, &expects, `SELECT EXISTS (SELECT FROM instructed_chats WHERE chat = $1 AND workdir = $2 AND seen)`, owner.ChatID, workdir)
	}
	return expects, err
}

// checkedNotes reads the notes of a turn, and fails if the instructions have disappeared. It also reports whether any were expected.
func checkedNotes(ctx context.Context, q sqlx.QueryerContext, root *os.Root, owner session.Owner, workdir string) (notes Notes, expected bool, err error) {
	if notes, err = notesForTurn(root); err != nil {
		return Notes{}, false, err
	}
	if expected, err = expectsInstructions(ctx, q, owner, workdir); err != nil {
		return Notes{}, false, err
	} else if expected && blank(notes.Instructions) {
		return Notes{}, true, missingInstructions("that file is missing or empty")
	}
	return notes, expected, nil
}

// rememberInstructions records what a conversation's turn gets. That replaces what was known of an earlier workspace.
func rememberInstructions(ctx context.Context, e sqlx.ExecerContext, chat, workdir, instructions string) (err error) {
	if blank(instructions) {
		_, err = e.ExecContext(ctx, `DELETE FROM instructed_chats WHERE chat = $1 AND workdir <> $2`, chat, workdir)
	} else {
		_, err = e.ExecContext(ctx, `
			INSERT INTO instructed_chats SELECT id, $2 FROM chats WHERE id = $1 ON CONFLICT (chat) DO UPDATE SET workdir = $2, seen = true`, chat, workdir)
	}
	return err
}

// ForgetInstructions lets a chat's turns run without instructions.
func ForgetInstructions(ctx context.Context, tx *sqlx.Tx, chat session.Chat) error {
	_, err := tx.ExecContext(ctx, `DELETE FROM instructed_chats WHERE chat = $1 AND workdir = $2`, chat.ChatID, chat.Workdir)
	return err
}

// forgetInFolder is ForgetInstructions for every chat that shares this one's workspace.
func forgetInFolder(ctx context.Context, tx *sqlx.Tx, chat session.Chat) error {
	_, err := tx.ExecContext(ctx, `DELETE FROM instructed_chats WHERE workdir = $2 AND (chat = $1 OR workdir <> '')`, chat.ChatID, chat.Workdir)
	return err
}

// Upgrade looks once for the instructions of the conversations that are older than instructed_chats.
func (f *Folders) Upgrade(ctx context.Context) error {
	var rows []struct {
		session.Owner
		Workdir string
	}
	if err := f.db.SelectContext(ctx, &rows, `
		SELECT chat AS chat_id, connection, connection_key, i.workdir FROM instructed_chats i JOIN chats ON id = chat WHERE NOT seen`); err != nil || len(rows) == 0 {
		return err
	}
	with := []string{}
	for _, row := range rows {
		top, dir := f.paths.Allowed, row.Workdir
		if dir == "" {
			top, dir = f.paths.Root, f.Default(row.Owner)
		}
		// A workspace that cannot be opened shows no instructions to expect.
		if root, err := f.openBelow(top, dir, false); err == nil {
			if text, _, _ := readNote(root, InstructionsFile, maxNote); !blank(text) {
				with = append(with, row.ChatID)
			}
			root.Close()
		}
	}
	_, err := f.db.ExecContext(ctx, `
		WITH found AS (UPDATE instructed_chats SET seen = true WHERE NOT seen AND chat = ANY($1))
		DELETE FROM instructed_chats WHERE NOT seen AND chat <> ALL($1)`, pq.StringArray(with))
	return err
}
