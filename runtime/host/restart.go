package host

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
)

// checkRestart reports what would keep a new process from starting. This one may be running on what it read long ago.
func (w *wiring) checkRestart(ctx context.Context) error {
	c := w.config
	if c.CheckProcess != nil {
		if err := c.CheckProcess(ctx); err != nil {
			return err
		}
	}
	if found, err := vault.Load(c.DataDir, c.MasterKey, nil); err != nil {
		return fmt.Errorf("the master key: %w", err)
	} else if found.Key() != w.vault.Key() {
		return errors.New("the file master.key holds another key than the one in use; put the right one back")
	}
	if err := os.MkdirAll(c.WorkspaceRoot, 0o700); err != nil {
		return fmt.Errorf("--workspace-root: %w", err)
	}
	for flag, path := range map[string]string{"--allowed-root": c.AllowedRoot, "--operator-home": c.OperatorHome} {
		if _, err := os.Stat(path); path != "" && err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
	}
	if c.DatabaseURL == "" {
		// A private cluster is restarted too, so it need not answer now.
		return nil
	}
	// The pool's connections would outlast a changed password.
	db, err := postgres.Open(ctx, c.DatabaseURL)
	if err != nil {
		return err
	}
	return db.Close()
}
