package catalog

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// EditState lets an editor tell what has happened to one connection, which the catalog's one revision does not.
// Its fields are named as in a fault: "secrets.token", or "config.reply_url" for a masked address.
type EditState struct {
	// Identity differs from that of any other connection that has had the id.
	Identity string `db:"identity" json:"identity"`
	// LastSave is the SaveID of the last edit.
	LastSave string `db:"last_save" json:"last_save"`
	// SecretRevisions has a random text for each sealed field, which changes when the field's value does.
	SecretRevisions map[string]string `db:"-" json:"secret_revisions"`
	// Unreadable lists the fields that cannot be decrypted, and must be entered again.
	Unreadable []string `db:"-" json:"unreadable"`
}

// EditState returns the state of a connection in the caller's scope.
func (c *Catalog) EditState(ctx context.Context, by access.Caller, id string) (EditState, error) {
	state := EditState{SecretRevisions: map[string]string{}, Unreadable: []string{}}
	if err := by.Scope.Connections.Require(id); err != nil {
		return state, err
	}
	if err := c.db.GetContext(ctx, &state, `SELECT identity, last_save FROM connections WHERE id = $1`, postgres.Text(id)); err != nil {
		return state, postgres.IfNoRows(err, noConnection(id))
	}
	var rows []sealedSecret
	if err := c.db.SelectContext(ctx, &rows, selectSecrets+` WHERE id = $1 AND NOT generated ORDER BY field`, id); err != nil {
		return state, err
	}
	for _, row := range rows {
		state.SecretRevisions[pathOf(row.Field)] = row.Revision
		if _, err := c.unseal(row); err != nil {
			state.Unreadable = append(state.Unreadable, pathOf(row.Field))
		}
	}
	return state, nil
}

const maxSaveID = 64

// CheckSaveID returns a fault unless a save can have the id. Its author finds it again in
// the record, and so learns that a save whose answer was lost has been stored.
func CheckSaveID(id string) error {
	if len(id) > maxSaveID || postgres.Text(id) != id {
		return fault.Request("save_id", `"save_id" must be text of up to %d bytes`, maxSaveID)
	}
	return nil
}
