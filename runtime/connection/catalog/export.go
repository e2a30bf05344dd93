package catalog

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// MaxFile is the most bytes in a catalog file.
const MaxFile = 32 << 20

// File is the catalog as it is exported and imported. Version 1 has no auto_reply or chat_approvals.
type File struct {
	Version     int                  `json:"version"`
	Connections map[string]FileEntry `json:"connections"`
}

// FileEntry is a connection in a file.
type FileEntry struct {
	Settings
	OperatorSettings
}

// Export returns the connections in the caller's scope, without secrets.
func (c *Catalog) Export(ctx context.Context, by access.Caller) (File, error) {
	file := File{Connections: map[string]FileEntry{}}
	tx, err := c.db.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return file, err
	}
	defer tx.Rollback() //nolint:errcheck // It only reads.
	var saved []*Connection
	if err := errors.Join(tx.GetContext(ctx, &file.Version, `SELECT version FROM catalog`),
		tx.SelectContext(ctx, &saved, selectConnections+`WHERE `+access.InScopeSQL("id", 1), by.Scope.Connections)); err != nil {
		return file, err
	}
	for _, s := range saved {
		entry := FileEntry{
			Settings{Plugin: s.Plugin, Enabled: &s.Enabled, MainSessionID: s.MainSessionID},
			OperatorSettings{(*[]string)(&s.AllowPrivate), &s.CA, &s.Agent, &s.Instructions, (*[]string)(&s.Routes), &s.SenderLinks, &s.Principals.V},
		}
		if file.Version > 1 {
			entry.AutoReply, entry.ChatApprovals = &s.AutoReply, &s.ChatApprovals
		}
		config, err := s.PublicConfig()
		if err == nil {
			entry.Config, err = json.Marshal(config)
		}
		if err != nil {
			return file, err
		}
		file.Connections[s.ID] = entry
	}
	return file, nil
}

// Import saves all of a file's connections or none, and returns the new revision. Other connections are untouched.
func (c *Catalog) Import(ctx context.Context, by access.Caller, revision string, file File) (string, error) {
	if file.Version != 1 && file.Version != 2 {
		return "", fault.Request("version", `"version" must be 1 or 2; a later one needs a newer Bulkhead`)
	}
	return c.change(ctx, revision, func(tx *sqlx.Tx) error {
		for _, id := range slices.Sorted(maps.Keys(file.Connections)) {
			edit := Edit{Revision: revision, Settings: file.Connections[id].Settings, OperatorSettings: file.Connections[id].OperatorSettings}
			if file.Version == 1 {
				edit.AutoReply, edit.ChatApprovals = new(false), new(false)
			}
			if _, err := c.saveIn(ctx, tx, by, id, edit); err != nil {
				if f, ok := errors.AsType[*fault.Error](err); ok {
					return fault.New(f.Kind, f.Code, "the connection %.80q: %s", id, f.Message).At("connections." + id + "." + f.Field)
				}
				return err
			}
		}
		// Export uses the imported version, unless a connection has a setting that version 1 cannot hold.
		_, err := tx.ExecContext(ctx, `UPDATE catalog SET version = $1 WHERE NOT EXISTS (SELECT FROM connections WHERE auto_reply OR chat_approvals)`, file.Version)
		return err
	})
}
