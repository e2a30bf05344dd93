package maintenance

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Review lists what a restore brought back that has authority, or acts by itself.
type Review struct {
	BackupTakenAt time.Time `json:"backup_taken_at"`
	Groups        []Group   `json:"groups"`
	// Unanswered names the conversations whose waiting turns or unread messages the restore closed.
	Unanswered []string `json:"unanswered"`
	// Code releases the host. It is a digest of the list, so a release is tied to what was shown.
	Code string `json:"code"`
}

// Group is the items of one kind.
type Group struct {
	Kind string `json:"kind"`
	// Meaning says what such an item does once the host is released, and Dropping what Drop does to it.
	Meaning  string `json:"meaning"`
	Dropping string `json:"dropping"`
	Items    []Item `json:"items"`
}

// Item is one thing that came back.
type Item struct {
	Name   string `json:"name"`
	Detail string `json:"detail"`
}

const (
	newRevisionSQL = `encode(sha256(uuid_send(gen_random_uuid())), 'hex')`
	chatLabelSQL   = `CASE WHEN operator <> '' THEN 'web chat of ' || operator ELSE connection || ' ' || conversation_id END`
	linkNameSQL    = `connection_key || '/' || sender_id`
)

// reviewKinds has, for each kind, a query of names and details, and a statement that drops the names in $1.
var reviewKinds = []struct{ kind, meaning, dropping, list, drop string }{
	{"connection", "polls, receives and sends with its saved secrets", "turns it off",
		`SELECT id, plugin FROM connections WHERE enabled`,
		`WITH revised AS (UPDATE catalog SET revision = ` + newRevisionSQL + `) UPDATE connections SET enabled = false, generation = generation + 1 WHERE id = ANY($1)`},
	{"operator", "signs in with the password that they had then", "removes them, with their tokens, links and web chats",
		`SELECT name, role FROM operators`,
		`DELETE FROM operators WHERE name = ANY($1)`},
	{"token", "calls the API", "revokes it",
		`SELECT id::text, name || ', of ' || coalesce(operator, 'the built-in operator') FROM operator_tokens WHERE expires_at IS NULL OR expires_at > (SELECT restored_at FROM restore_hold)`,
		`DELETE FROM operator_tokens WHERE id::text = ANY($1)`},
	{"client", "authorizes local agents with the token that it had then", "turns it off and revokes its token",
		`SELECT app_id, name FROM clients WHERE enabled`,
		`UPDATE clients SET enabled = false, token_hash = sha256(uuid_send(gen_random_uuid())), revision = ` + newRevisionSQL + `, setup_revision = ` + newRevisionSQL + `
		WHERE app_id = ANY($1)`},
	{"route", "lets agents call a business system", "turns it off",
		`SELECT route_key, name || ', ' || permission FROM routes WHERE enabled`,
		`UPDATE routes SET enabled = false, revision = ` + newRevisionSQL + `, updated_at = now() WHERE route_key = ANY($1)`},
	{"link", "gives a sender an operator's authority", "unlinks the sender",
		`SELECT ` + linkNameSQL + `, 'is ' || operator || coalesce(' on ' || id, '') FROM sender_links LEFT JOIN connections ON key = connection_key`,
		`DELETE FROM sender_links WHERE ` + linkNameSQL + ` = ANY($1)`},
	{"modes", "widens what the agent or a sender may do in a chat", "turns them off, and removes the managers and the work folder",
		`SELECT id, ` + chatLabelSQL + ` || ': ' || concat_ws(', ', CASE WHEN admin_mode THEN 'Admin' END, CASE WHEN auto_mode THEN 'Auto' END,
			CASE WHEN bash THEN 'shell' END, CASE WHEN network THEN 'network' END, CASE WHEN vpn THEN 'VPN ' || coalesce(nullif(vpn_profile, ''), 'without a profile') END,
			'managers ' || nullif(array_to_string(managers, ' '), ''), 'work folder ' || nullif(workdir, ''))
		FROM chats WHERE admin_mode OR auto_mode OR bash OR network OR vpn OR managers <> '{}' OR workdir <> ''`,
		`UPDATE chats SET admin_mode = false, auto_mode = false, bash = false, network = false, vpn = false, managers = '{}', workdir = '', revision = ` + newRevisionSQL + `
		WHERE id = ANY($1)`},
	{"drive", "syncs a workspace with a Drive folder", "unlinks the folder",
		`SELECT id, ` + chatLabelSQL + ` || ': ' || drive_folder FROM chats WHERE drive_folder <> ''`,
		`UPDATE chats SET drive_folder = '', drive_verified = false, revision = ` + newRevisionSQL + ` WHERE id = ANY($1)`},
	{"wake-up", "starts a turn at its time, unless the host is still held then", "cancels it",
		`SELECT runs.id, ` + chatLabelSQL + ` || to_char(due_at AT TIME ZONE 'UTC', '": "YYYY-MM-DD HH24:MI" UTC"')
		FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat WHERE status = 'queued'`,
		`UPDATE runs SET status = 'cancelled', ended_at = now() WHERE id = ANY($1)`},
	{"retention", "deletes what is older than this, within minutes", "returns to the default, under which only logs expire",
		`SELECT 'retention', value::text FROM settings WHERE name = 'retention/' AND value ->> 'default' IS NULL`,
		`UPDATE settings SET value = '{"logs_days":14,"default":true}', revision = ` + newRevisionSQL + ` WHERE name = 'retention/' AND 'retention' = ANY($1)`},
	{"setting", "is in force, with any key that it holds", "returns to the default",
		`SELECT rtrim(name, '/'), '' FROM settings WHERE name <> 'retention/'`,
		`DELETE FROM settings WHERE rtrim(name, '/') = ANY($1)`},
}

// readReview also locks the hold, until tx ends.
func readReview(ctx context.Context, tx *sqlx.Tx) (r Review, err error) {
	var restoredAt time.Time
	if err := tx.QueryRowContext(ctx, `SELECT backup_taken_at, restored_at, unanswered FROM restore_hold FOR UPDATE`).
		Scan(&r.BackupTakenAt, &restoredAt, (*pq.StringArray)(&r.Unanswered)); err != nil {
		return r, postgres.IfNoRows(err, errNotHeld)
	}
	digest := sha256.New()
	fmt.Fprint(digest, restoredAt.UnixMicro())
	for _, k := range reviewKinds {
		group := Group{Kind: k.kind, Meaning: k.meaning, Dropping: k.dropping, Items: []Item{}}
		if err := tx.SelectContext(ctx, &group.Items, `SELECT * FROM (`+k.list+`) items (name, detail) ORDER BY name`); err != nil {
			return r, err
		}
		fmt.Fprintf(digest, "%q", group.Items)
		r.Groups = append(r.Groups, group)
	}
	r.Code = fmt.Sprintf("%.4x", digest.Sum(nil))
	return r, nil
}

// Drop takes the named items of a kind, or with no names all of them, out of a held host. It drops none if one is unknown.
func Drop(ctx context.Context, db *postgres.DB, kind string, names []string) error {
	return whileHeld(ctx, db, func(tx *sqlx.Tx, review Review) error {
		var kinds, known []string
		for _, group := range review.Groups {
			kinds = append(kinds, group.Kind)
		}
		at := slices.Index(kinds, kind)
		if at < 0 {
			return fmt.Errorf("there is no kind %q; choose one of %s", kind, strings.Join(kinds, ", "))
		}
		for _, item := range review.Groups[at].Items {
			known = append(known, item.Name)
		}
		for _, name := range names {
			if !slices.Contains(known, name) {
				return fmt.Errorf("no %s named %q came back, so nothing was dropped; `bulkhead hold show` has the names", kind, name)
			}
		}
		if len(names) == 0 {
			names = known
		}
		if _, err := tx.ExecContext(ctx, reviewKinds[at].drop, pq.StringArray(names)); err != nil {
			return err
		}
		return audit.Record(ctx, tx, access.Host, "host.drop_restored", kind, audit.Detail{"names": names})
	})
}
