package maintenance

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// The folders at the top of an archive's tar file.
const (
	notesFolder      = "notes"
	pluginsFolder    = "plugins"
	workspacesFolder = "workspaces"
)

// staging is the folder, inside each of a host's folders, that a restore writes to first.
const staging = ".restoring"

// maxPath is the most bytes in a path inside an archive.
const maxPath = 4096

// Folders says where a host's files are. Each is copied whole, whatever it holds.
type Folders struct {
	// Workspaces is the workspace root. A backup without workspaces leaves it empty.
	Workspaces, Plugins string
	// Notes is where a restore puts the instructions and memory of work folders outside the workspace root.
	Notes string
	// Private are the paths that a backup leaves out if one of the folders holds them.
	Private []string
}

// SaveWorkspaceRoot records a host's --workspace-root, which is empty for the default.
func SaveWorkspaceRoot(ctx context.Context, e sqlx.ExecerContext, path string) error {
	_, err := e.ExecContext(ctx, `INSERT INTO workspace_root (path) VALUES ($1) ON CONFLICT (only_row) DO UPDATE SET path = $1`, postgres.Text(path))
	return err
}

// WorkspaceRoot returns what SaveWorkspaceRoot recorded, or "".
func WorkspaceRoot(ctx context.Context, q sqlx.QueryerContext) (path string, err error) {
	if exists, err := hasTable(ctx, q, "workspace_root"); err != nil || !exists {
		return "", err
	}
	err = sqlx.GetContext(ctx, q, &path, `SELECT path FROM workspace_root`)
	return path, postgres.IfNoRows(err, nil)
}

// hasTable is for commands, which may meet a database that this binary has not migrated yet.
func hasTable(ctx context.Context, q sqlx.QueryerContext, name string) (exists bool, err error) {
	err = sqlx.GetContext(ctx, q, &exists, `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)`, name)
	return exists, err
}
