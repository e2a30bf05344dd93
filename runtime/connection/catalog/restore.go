package catalog

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// A restore point is made when a connection leaves a version. A connection's points are a stack: going back to a
// version undoes every point since the connection last left it.

// RestoreContext, with the release's id, is what a restore point is sealed with.
const RestoreContext = "restore point"

// maxRestorePoints is how many versions back a connection can return with its settings and state.
const maxRestorePoints = 5

// goBack undoes the restore points since the connection left the version with this digest, if it ever did.
func (c *Catalog) goBack(ctx context.Context, q sqlx.QueryerContext, m *Move, from *abi.Manifest, digest string) error {
	var points []struct {
		ID, Release int64
		Sealed      []byte
	}
	if err := sqlx.SelectContext(ctx, q, &points, `
		SELECT id, release, sealed FROM restore_points WHERE connection_key = $1 AND undone_by = 0
			AND id >= (SELECT max(id) FROM restore_points WHERE connection_key = $1 AND undone_by = 0 AND from_digest = $2)
		ORDER BY id DESC`, m.Key, digest); err != nil || len(points) == 0 {
		return err
	}
	earlierName := map[string]string{}
	for _, name := range m.before.names() {
		earlierName[name] = name
	}
	for _, point := range points {
		var u undo
		// A damaged point undoes nothing. The version then rejects the settings, and says which.
		if plain, err := c.vault.Unseal(point.Sealed, RestoreContext, strconv.FormatInt(point.Release, 10)); err == nil && json.Unmarshal(plain, &u) == nil {
			u.apply(m.after)
			back := reversed(u.Renamed)
			for present, name := range earlierName {
				earlierName[present] = cmp.Or(back[name], name)
			}
		}
		m.ReturnsTo = point.ID
	}
	// A later edit cannot stay in a setting that only the later version has.
	for name := range manifest.Properties(from) {
		if _, isSetting := m.after.config[name]; isSetting && manifest.Properties(m.to)[name] == nil {
			m.after.set(name, value{})
		}
	}
	maps.DeleteFunc(earlierName, func(present, name string) bool {
		return present == name || !m.before.get(present).equal(m.after.get(name))
	})
	onlyRenamed := m.before.clone()
	onlyRenamed.rename(earlierName)
	m.RenamedBack, m.Reverted = earlierName, differing(onlyRenamed, m.after)
	return nil
}

// HoldAll blocks every other change of the catalog until tx ends.
func HoldAll(ctx context.Context, tx *sqlx.Tx) error {
	_, err := tx.ExecContext(ctx, `SELECT FROM catalog FOR UPDATE`)
	return err
}

// ApplyMoves writes the settings of planned moves, and restarts their connections. It updates each move's Generation.
func (c *Catalog) ApplyMoves(ctx context.Context, tx *sqlx.Tx, by access.Caller, moves []*Move) error {
	var keys, doubted, otherState []int64
	var trials, expected []string
	var events []event.Event
	for _, m := range moves {
		if err := by.Scope.Connections.Require(m.ID); err != nil {
			return err
		}
		if err := c.writeMoved(ctx, tx, by, m); err != nil {
			return err
		}
		keys, trials, expected = append(keys, m.Key), append(trials, m.Trial), append(expected, string(m.Expected))
		if m.signsInAnew {
			doubted = append(doubted, m.Key)
		}
		if m.ReturnsTo != 0 || m.ResetsState {
			otherState = append(otherState, m.Key)
		}
		events = append(events, event.Event{Kind: event.Connection, Subject: m.ID, ConnectionKey: m.Key})
		m.Generation++
	}
	if slices.ContainsFunc(moves, func(m *Move) bool { return len(m.Changed) > 0 }) {
		if _, err := tx.ExecContext(ctx, `UPDATE catalog SET revision = $1, version = 2`, postgres.NewRevision()); err != nil {
			return err
		}
	}
	// The inbox locks connections in the order of their keys. From here on it waits for these, so this comes last.
	if _, err := tx.ExecContext(ctx, `SELECT FROM connections WHERE key = ANY($1) ORDER BY key FOR UPDATE`, pq.Array(keys)); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		UPDATE connections c SET generation = generation + 1, trial = m.trial, expected = m.expected, check_failure = '',
			unconfirmed_from = CASE WHEN c.key = ANY($4) THEN generation + 1 ELSE unconfirmed_from END,
			state_from = CASE WHEN c.key = ANY($5) THEN generation + 1 ELSE state_from END
		FROM unnest($1::bigint[], $2::text[], $3::text[]) AS m (key, trial, expected) WHERE c.key = m.key`,
		pq.Array(keys), pq.Array(trials), pq.Array(expected), pq.Array(doubted), pq.Array(otherState)); err != nil {
		return err
	}
	return event.Publish(ctx, tx, events...)
}

// writeMoved writes the values that a move changes.
func (c *Catalog) writeMoved(ctx context.Context, tx *sqlx.Tx, by access.Caller, m *Move) error {
	if len(m.Changed) == 0 {
		return nil
	}
	if err := c.retireSecrets(ctx, tx, m.ID, m.after.secrets); err != nil {
		return err
	}
	encoded, err := json.Marshal(m.after.config)
	if err != nil {
		return err
	}
	config, err := storedForm(m.to, encoded)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `UPDATE connections SET config = $2, last_save = '' WHERE key = $1`, m.Key, config); err != nil {
		return err
	}
	changedSecrets := []string{}
	for _, name := range m.Changed {
		if _, err := tx.ExecContext(ctx, `DELETE FROM connection_secrets WHERE connection_key = $1 AND field IN ($2, $3)`, m.Key, name, sealedSetting+name); err != nil {
			return err
		}
		for _, field := range []string{name, sealedSetting + name} {
			if s := m.after.secrets[field]; s.value != "" {
				s.revision = ""
				if err := c.writeSecret(ctx, tx, m.Connection, field, s); err != nil {
					return err
				}
			}
		}
		if m.before.secrets[name].value != m.after.secrets[name].value {
			changedSecrets = append(changedSecrets, name)
		}
	}
	p := &Plan{
		Before: m.Connection, After: m.Connection, Manifest: m.to, entered: changedSecrets,
		savedConfig: m.before.config, stored: m.before.secrets, Config: m.after.config, secrets: m.after.secrets,
	}
	detail := p.auditDetail()
	detail["version"] = m.to.Version
	return audit.Record(ctx, tx, by, "connection.save", m.ID, detail)
}

// AddRestorePoints records how to undo the moves of a release, which leave the version with this digest. It returns each
// point's id, by connection key. The points that the moves undo stay until KeepMoves, since the release may fail.
func (c *Catalog) AddRestorePoints(ctx context.Context, tx *sqlx.Tx, release int64, fromDigest string, moves []*Move) (map[int64]int64, error) {
	var keys, returnsTo []int64
	var sealed pq.ByteaArray
	for _, m := range moves {
		keys, returnsTo, sealed = append(keys, m.Key), append(returnsTo, m.ReturnsTo), append(sealed, nil)
		if u := undoOf(m.before, m.after, m.renamed); !u.empty() {
			encoded, err := json.Marshal(u)
			if err != nil {
				return nil, err
			}
			sealed[len(sealed)-1] = c.vault.Seal(encoded, RestoreContext, strconv.FormatInt(release, 10))
		}
	}
	var rows []struct{ Key, ID int64 }
	err := tx.SelectContext(ctx, &rows, `
		WITH moves AS (SELECT * FROM unnest($3::bigint[], $4::bigint[], $5::bytea[]) AS m (key, returns_to, sealed)),
			undone AS (UPDATE restore_points SET undone_by = $1 FROM moves WHERE connection_key = key AND returns_to <> 0 AND id >= returns_to)
		INSERT INTO restore_points (connection_key, from_digest, release, sealed) SELECT key, $2, $1, nullif(sealed, '') FROM moves
		RETURNING connection_key AS key, id`, release, fromDigest, pq.Array(keys), pq.Array(returnsTo), sealed)
	points := make(map[int64]int64, len(rows))
	for _, row := range rows {
		points[row.Key] = row.ID
	}
	return points, err
}

// KeepMoves makes a release's moves final. A connection that went back forgets the way that it came.
func KeepMoves(ctx context.Context, tx *sqlx.Tx, release int64) error {
	if _, err := tx.ExecContext(ctx, `
		DELETE FROM restore_points WHERE undone_by = $1 OR release = $1 AND connection_key IN (SELECT connection_key FROM restore_points WHERE undone_by = $1)`, release); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `
		DELETE FROM restore_points WHERE id IN (
			SELECT id FROM (SELECT id, row_number() OVER (PARTITION BY connection_key ORDER BY id DESC) AS depth FROM restore_points
				WHERE connection_key IN (SELECT connection_key FROM restore_points WHERE release = $1)) ranked WHERE depth > $2)`, release, maxRestorePoints)
	return err
}

// ForgetMoves leaves the restore points as they were before a release, which has been rolled back.
func ForgetMoves(ctx context.Context, tx *sqlx.Tx, release int64) error {
	_, err := tx.ExecContext(ctx, `
		WITH dropped AS (DELETE FROM restore_points WHERE release = $1) UPDATE restore_points SET undone_by = 0 WHERE undone_by = $1`, release)
	return err
}

// RestartWithOtherState restarts a connection whose state the caller is about to change, and keeps its running guest from
// writing any more. The revision must be the connection's StateRevision.
func RestartWithOtherState(ctx context.Context, tx *sqlx.Tx, id, revision string) (*Connection, error) {
	if revision == "" {
		return nil, fault.Request("revision", `add "?revision=" with the revision that came with the state`)
	}
	if err := HoldAll(ctx, tx); err != nil {
		return nil, err
	}
	connection, err := Get(ctx, tx, id)
	if err != nil {
		return nil, err
	} else if connection.StateRevision() != revision {
		return nil, fault.New(fault.Conflict, "stale_revision", "the connection has been restarted or replaced since its state was read; read it again").At("revision")
	}
	if _, err := tx.ExecContext(ctx, `UPDATE connections SET generation = generation + 1, state_from = generation + 1 WHERE key = $1`, connection.Key); err != nil {
		return nil, err
	}
	return connection, event.Publish(ctx, tx, event.Event{Kind: event.Connection, Subject: id, ConnectionKey: connection.Key})
}

// StateRevision changes when the connection is replaced or restarted. The guest's own writes leave it as it is.
func (f Fingerprint) StateRevision() string {
	return strconv.FormatInt(f.Key, 10) + "." + strconv.FormatInt(f.Generation, 10)
}

// MovedBy returns the connections for which a release has made a restore point.
func MovedBy(ctx context.Context, q sqlx.QueryerContext, release int64) (list []*Connection, err error) {
	err = sqlx.SelectContext(ctx, q, &list, selectConnections+`WHERE key IN (SELECT connection_key FROM restore_points WHERE release = $1) ORDER BY id`, release)
	return list, err
}
