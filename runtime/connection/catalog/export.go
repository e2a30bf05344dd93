package catalog

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// MaxFile is the most bytes in a catalog file.
const MaxFile = 32 << 20

// File is the catalog as it is exported and imported. Version 1 has no auto_reply or chat_approvals.
type File struct {
	Version int `json:"version"`
	// Revision is the one that the file was exported at, if it was.
	Revision    string               `json:"revision,omitempty"`
	Connections map[string]FileEntry `json:"connections"`
}

// FileEntry is a connection in a file.
type FileEntry struct {
	Settings
	OperatorSettings
}

// Export returns the connections in the caller's scope, without secrets and with their addresses masked.
func (c *Catalog) Export(ctx context.Context, by access.Caller) (File, error) {
	file := File{Connections: map[string]FileEntry{}}
	tx, err := c.db.BeginTxx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead, ReadOnly: true})
	if err != nil {
		return file, err
	}
	defer tx.Rollback() //nolint:errcheck // It only reads.
	var saved []*Connection
	if err := errors.Join(tx.QueryRowContext(ctx, `SELECT version, revision FROM catalog`).Scan(&file.Version, &file.Revision),
		tx.SelectContext(ctx, &saved, selectConnections+`WHERE `+access.InScopeSQL("id", 1), by.Scope.Connections)); err != nil {
		return file, err
	}
	for _, s := range saved {
		entry := FileEntry{
			Settings{Plugin: s.Plugin, Enabled: &s.Enabled, MainSessionID: s.MainSessionID},
			OperatorSettings{(*[]string)(&s.AllowPrivate), &s.CA, &s.Agent, &s.Instructions, (*[]string)(&s.Routes), &s.Model, &s.SenderLinks, &s.Principals.V},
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
