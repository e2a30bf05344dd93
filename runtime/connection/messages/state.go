package messages

import (
	"context"
	"fmt"
	"unicode/utf8"

	"github.com/fxamacker/cbor/v2"
	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// State returns a connection's durable state.
func (in *Inbox) State(ctx context.Context, key int64) (map[string][]byte, error) {
	var rows []struct{ Key, Value []byte }
	err := in.db.SelectContext(ctx, &rows, `SELECT key, value FROM connection_state WHERE connection_key = $1`, key)
	state := make(map[string][]byte, len(rows))
	for _, row := range rows {
		state[string(row.Key)] = append([]byte{}, row.Value...)
	}
	return state, err
}

// writeState applies the changes that a guest of this generation has made. If they are the first of a new version, it copies
// the state as it was. Every part of one statement sees the rows as they were before it.
func writeState(ctx context.Context, tx *sqlx.Tx, key, generation int64, state map[string][]byte) error {
	if len(state) == 0 {
		return nil
	}
	var deleted, names, values pq.ByteaArray
	for name, value := range state {
		if value == nil {
			deleted = append(deleted, []byte(name))
		} else {
			names, values = append(names, []byte(name)), append(values, value)
		}
	}
	_, err := tx.ExecContext(ctx, `
		WITH copied AS (`+takeCopiesSQL+` AND generation <= $5),
			deleted AS (DELETE FROM connection_state WHERE connection_key = $1 AND key = ANY($2))
		INSERT INTO connection_state SELECT $1, * FROM unnest($3::bytea[], $4::bytea[])
		ON CONFLICT (connection_key, key) DO UPDATE SET value = excluded.value`, key, deleted, names, values, generation)
	return err
}

// takeCopiesSQL fills the copies that wait for a change of the state of the connection $1.
const takeCopiesSQL = `
	UPDATE state_copies SET (taken_at, keys, contents) = (SELECT now(), array_agg(key), array_agg(value) FROM connection_state WHERE connection_key = $1)
	WHERE connection_key = $1 AND taken_at IS NULL`

// KeepState arranges for each restore point, by connection key, to get a copy of its connection's state before the
// connection's present generation changes that. An earlier copy would miss the last commits of the version that is stopping.
func KeepState(ctx context.Context, tx *sqlx.Tx, points map[int64]int64) error {
	var keys, ids []int64
	for key, id := range points {
		keys, ids = append(keys, key), append(ids, id)
	}
	_, err := tx.ExecContext(ctx, `
		INSERT INTO state_copies (restore_point, connection_key, generation)
		SELECT point, key, generation FROM unnest($1::bigint[], $2::bigint[]) AS p (point, key) JOIN connections USING (key)`, pq.Array(ids), pq.Array(keys))
	return err
}

// StateFate says what going back to a restore point does to a connection's state.
type StateFate string

// The fates.
const (
	StateUnchanged StateFate = "unchanged" // no later version has changed it
	StateRestored  StateFate = "restored"
	StateKept      StateFate = "kept"  // there is no copy, or it is another platform account's
	StateDeleted   StateFate = "reset" // it would have been kept, and the operator asked for a reset
)

// FateOfState says what RestoreState would do.
func FateOfState(ctx context.Context, q sqlx.QueryerContext, key, point int64) (StateFate, error) {
	var taken bool
	err := sqlx.GetContext(ctx, q, &taken, `SELECT taken_at IS NOT NULL FROM state_copies WHERE restore_point = $1 AND connection_key = $2`, point, key)
	if err != nil {
		return StateKept, postgres.IfNoRows(err, nil)
	} else if taken {
		return StateRestored, nil
	}
	return StateUnchanged, nil
}

// RestoreState puts back the copy of a restore point, if it has one. The caller has restarted the connection in tx. lasting
// has the key prefixes of the entries that stay as they are.
func RestoreState(ctx context.Context, tx *sqlx.Tx, key, point int64, lasting []string) error {
	if fate, err := FateOfState(ctx, tx, key, point); err != nil || fate != StateRestored {
		return err
	}
	if _, err := clearState(ctx, tx, key, lasting); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `
		INSERT INTO connection_state SELECT $1, key, value FROM state_copies, unnest(keys, contents) AS entry (key, value)
		WHERE restore_point = $2 ON CONFLICT DO NOTHING`, key, point)
	return err
}

// clearState deletes the entries that are not lasting, and counts them.
func clearState(ctx context.Context, tx *sqlx.Tx, key int64, lasting []string) (deleted int, err error) {
	prefixes := pq.ByteaArray{}
	for _, prefix := range lasting {
		prefixes = append(prefixes, []byte(prefix))
	}
	err = tx.GetContext(ctx, &deleted, `
		WITH copied AS (`+takeCopiesSQL+`), deleted AS (
			DELETE FROM connection_state WHERE connection_key = $1
				AND NOT EXISTS (SELECT FROM unnest($2::bytea[]) AS prefix WHERE substr(key, 1, length(prefix)) = prefix) RETURNING key)
		SELECT count(*) FROM deleted`, key, prefixes)
	return deleted, err
}

// maxShownValue is how many bytes of an entry's value are shown.
const maxShownValue = 4096

// StateEntry is an entry of a connection's state, as an operator sees it.
type StateEntry struct {
	Key  string `json:"key"`
	Size int    `json:"size"`
	// Value is in CBOR's diagnostic notation if it is CBOR, as the Go SDK writes it. Otherwise it is text, or hexadecimal.
	Value string `json:"value"`
}

// StatePage is a page of a connection's state, with the revision that a reset must name.
type StatePage struct {
	Entries  []StateEntry `json:"entries"`
	Next     string       `json:"next"`
	Revision string       `json:"revision"`
}

// ReadState returns a page of a connection's state, by key. State can hold what people have written.
func (in *Inbox) ReadState(ctx context.Context, by access.Caller, id string, r page.Request) (p StatePage, err error) {
	if err := by.Require(access.MessagesRead); err != nil {
		return p, err
	}
	connection, err := in.catalog.Get(ctx, by, id)
	if err != nil {
		return p, err
	}
	secrets, err := in.catalog.Guard(ctx)
	if err != nil {
		return p, err
	}
	// The cursor is a count, since a key would show in it unmasked.
	skipped, err := r.Ascending()
	if err != nil {
		return p, err
	}
	var rows []struct{ Key, Value []byte }
	if err := in.db.SelectContext(ctx, &rows, `SELECT key, value FROM connection_state WHERE connection_key = $1 ORDER BY key OFFSET $2 LIMIT $3`,
		connection.Key, skipped, r.Limit+1); err != nil {
		return p, err
	}
	for _, row := range rows {
		p.Entries = append(p.Entries, StateEntry{Key: postgres.Text(string(secrets.Redact(row.Key))), Size: len(row.Value), Value: showValue(row.Value, secrets.Redact)})
	}
	p.Entries, p.Next = page.Cut(r, p.Entries, func(StateEntry) int64 { return skipped + int64(r.Limit) })
	p.Revision = connection.StateRevision()
	return p, nil
}

func showValue(value []byte, redact func([]byte) []byte) string {
	// Redacting changes lengths, so a value that holds a secret is then no CBOR, and is shown as it is.
	value = redact(value)
	text, err := cbor.Diagnose(value)
	if isText := utf8.Valid(value) && postgres.Text(string(value)) == string(value); err != nil && isText {
		text = string(value)
	} else if err != nil {
		text = fmt.Sprintf("h'%x'", value)
	}
	if len(text) > maxShownValue {
		text = postgres.Text(text[:maxShownValue]) + "…"
	}
	return text
}

// StateReset is the result of ResetState.
type StateReset struct {
	Deleted int `json:"deleted"`
}

// ResetState deletes a connection's state, and restarts it. Its messages stay, so repeats of them are still dropped.
func (in *Inbox) ResetState(ctx context.Context, by access.Caller, id, revision string) (reset StateReset, err error) {
	if err := by.Scope.Connections.Require(id); err != nil {
		return reset, err
	}
	err = in.db.Tx(ctx, func(tx *sqlx.Tx) error {
		connection, err := catalog.RestartWithOtherState(ctx, tx, id, revision)
		if err != nil {
			return err
		}
		m, err := in.catalog.ManifestOf(ctx, tx, connection)
		if err != nil {
			return err
		}
		reset.Deleted, err = DeleteState(ctx, tx, by, connection.Fingerprint, m.LastingState)
		return err
	})
	return reset, err
}

// DeleteState deletes the entries that are not lasting, counts them, and audits that. The caller has restarted the connection in tx.
func DeleteState(ctx context.Context, tx *sqlx.Tx, by access.Caller, connection catalog.Fingerprint, lasting []string) (int, error) {
	deleted, err := clearState(ctx, tx, connection.Key, lasting)
	if err != nil {
		return 0, err
	}
	return deleted, audit.Record(ctx, tx, by, "connection.reset_state", connection.ID, audit.Detail{"entries": deleted})
}
