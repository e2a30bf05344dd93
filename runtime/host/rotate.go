package host

import (
	"context"
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

// Rotation is the outcome of RotateKey.
type Rotation struct {
	// KeyID names the key that is in force.
	KeyID string
	maintenance.Resealed
	// Resumed says that an earlier run had re-encrypted everything already.
	Resumed bool
}

// RotateKey encrypts everything under a new master key. That is newKey if the present key comes from the environment, and otherwise a generated key file.
//
// The rotation ends only after report has been called. Until then a second call finishes it, and starts no other.
func RotateKey(ctx context.Context, config Config, newKey string, report func(Rotation)) error {
	if (config.MasterKey == "") != (newKey == "") {
		return errors.New("with a key file, set neither BULKHEAD_MASTER_KEY nor BULKHEAD_NEW_MASTER_KEY; otherwise set both")
	}
	return withDatabase(ctx, &config, false, func(db *postgres.DB) error {
		return db.WithExclusiveLock(ctx, "rotate-key", func() error {
			rotation, err := commitRotation(ctx, db, config, newKey)
			if err != nil {
				return err
			}
			key, err := vault.Open(ctx, db, config.DataDir, newKey)
			if err != nil {
				return err
			} else if err := key.KeepRetired(ctx, db, config.DataDir, newKey == ""); err != nil {
				return err
			}
			rotation.KeyID = key.ID()
			report(rotation)
			return key.EndRotation(config.DataDir)
		})
	})
}

// commitRotation puts the database under the new key, unless an earlier run has.
func commitRotation(ctx context.Context, db *postgres.DB, config Config, newKey string) (r Rotation, err error) {
	to := vault.Next(config.DataDir)
	if newKey != "" {
		if to, err = vault.FromKey(newKey, "BULKHEAD_NEW_MASTER_KEY"); err != nil {
			return r, err
		}
	}
	from, err := currentKey(ctx, db, config)
	if err != nil && newKey != "" {
		config.MasterKey = newKey
		if rotated, again := currentKey(ctx, db, config); again == nil {
			from, err = rotated, nil
		}
	}
	if err == nil {
		err = db.RequireCurrent(ctx)
	}
	if err != nil || to != nil && to.ID() == from.ID() {
		return Rotation{Resumed: true}, err
	}
	// A held host has the old key in memory, and is not among the replicas that stop a rotation.
	if held, err := maintenance.Held(ctx, db); err != nil {
		return r, err
	} else if held {
		return r, maintenance.ErrHeld
	}
	// A key file that never came into force is not used again: it may have lain there for long.
	if newKey == "" {
		if to, err = vault.PrepareNext(config.DataDir); err != nil {
			return r, err
		}
	}
	r.Resealed, err = maintenance.RotateKey(ctx, db, from, to)
	// After any other error the commit may have succeeded, and the file be the key's only copy.
	if newKey == "" && errors.Is(err, maintenance.ErrHostRunning) {
		err = errors.Join(err, vault.DiscardNext(config.DataDir))
	}
	return r, err
}
