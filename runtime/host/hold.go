package host

import (
	"context"
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

// Held reports whether the host was restored from a backup, and waits to be released. None of its parts runs meanwhile.
func (h *Host) Held() bool { return h.held.Load() }

// startParts starts the parts' loops in order: at once or, on a held host, when it is released.
func (w *wiring) startParts(ctx context.Context, loops ...func(context.Context)) error {
	// A restore may have taken the empty database since it was migrated.
	if err := maintenance.RequireRestored(ctx, w.DB); err != nil {
		return err
	}
	if err := errors.Join(recordFolders(ctx, w.DB, w.config, w.vault), w.vault.EndRotation(w.config.DataDir)); err != nil {
		w.Log.Warn("could not record the retired keys and the workspace root, which backups need", "error", err)
	}
	held, err := maintenance.Held(ctx, w.DB)
	if err != nil {
		return err
	} else if !held {
		for _, loop := range loops {
			w.start(loop)
		}
		return nil
	}
	w.held.Store(true)
	w.Log.Warn(maintenance.ErrHeld.Message)
	w.start(func(ctx context.Context) {
		if !w.awaitRelease(ctx) {
			return
		}
		// The parts have their own list of stops, since Close may be reading the host's.
		var parts Host
		defer parts.Close()
		for _, loop := range loops {
			parts.start(loop)
		}
		w.held.Store(false)
		w.Log.Info("the restored host was released, and has started")
		<-ctx.Done()
	})
	return nil
}

// awaitRelease returns false if ctx ends first.
func (h *Host) awaitRelease(ctx context.Context) bool {
	released, cancel := h.DB.Watch(maintenance.HoldTopic)
	defer cancel()
	for {
		held, err := maintenance.Held(ctx, h.DB)
		if err == nil && !held {
			return true
		}
		postgres.LogUnexpected(ctx, h.Log.Warn, "reading whether the host is held", err)
		if !released.Wait(ctx) {
			return false
		}
	}
}

// ShowHold returns what came back with the restore of a held host.
func ShowHold(ctx context.Context, config Config) (review maintenance.Review, err error) {
	err = withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		review, err = maintenance.ShowHold(ctx, db)
		return err
	})
	return review, err
}

// DropRestored takes the named items of a kind, or with no names all of them, out of a held host, and returns what is left.
func DropRestored(ctx context.Context, config Config, kind string, names []string) (review maintenance.Review, err error) {
	err = withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		if err = maintenance.Drop(ctx, db, kind, names); err == nil {
			review, err = maintenance.ShowHold(ctx, db)
		}
		return err
	})
	return review, err
}

// Release lets a held host run. code is that of the list that the operator has seen.
func Release(ctx context.Context, config Config, code string) error {
	return withDatabase(ctx, &config, false, func(db *postgres.DB) error { return maintenance.Release(ctx, db, code) })
}
