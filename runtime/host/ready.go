package host

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

var (
	errStopping    = fault.New(fault.Unavailable, "unavailable", "the host is stopping")
	errLoading     = fault.New(fault.Unavailable, "unavailable", "the host is still loading its connectors")
	errInterrupted = fault.New(fault.Unavailable, "unavailable", "the request was interrupted, as when the host is stopping; try again shortly")
)

// Ready returns a fault that says why the host cannot serve, if it cannot.
func (h *Host) Ready(ctx context.Context) error {
	if h.Draining() {
		return errStopping
	} else if h.Held() {
		return maintenance.ErrHeld
	} else if err := h.DB.CheckWrites(ctx, false); err != nil {
		return blameFullDisk(h.clusterDir, err)
	}
	// A renewal is a real commit, so it also meets what the check does not look for, such as a standby that never confirms.
	if err := h.keeper.Lapsed(); err != nil {
		return postgres.Outage(err)
	} else if h.Connections.WaitReady(ctx) != nil {
		return errLoading
	}
	return nil
}

// blameFullDisk names the cause of a database's error if dir, the folder of a private cluster, has no room for a segment of
// its write-ahead log. PostgreSQL then stops, and cannot say why. dir is empty for any other database.
func blameFullDisk(dir string, err error) error {
	const walSegment = 16 << 20
	var disk syscall.Statfs_t
	if err == nil || dir == "" || syscall.Statfs(dir, &disk) != nil || disk.Bavail*uint64(disk.Bsize) >= walSegment {
		return err
	}
	return postgres.ErrDiskFull.Because(fault.Cause(err))
}

// explainOutages logs the statements that fail, including those whose callers go on without them. Since their
// errors may say only that they timed out, it also logs why the database takes no writes, and when it does again.
func (h *Host) explainOutages(ctx context.Context) {
	for failing := false; ; {
		if !failing {
			select {
			case err := <-h.DB.Failures():
				h.Log.Warn("a database statement failed", "error", err)
			case <-ctx.Done():
				return
			}
		}
		err := blameFullDisk(h.clusterDir, h.DB.CheckWrites(ctx, false))
		if err != nil {
			h.Log.Error("the database takes no writes", "reason", err.Error(), "error", fault.Cause(err))
		} else if failing {
			h.Log.Info("the database takes writes again")
		}
		if failing = err != nil; !postgres.Sleep(ctx, time.Second) {
			return
		}
	}
}

// Outage returns the fault for an error that means that the database is away or the host is stopping, and otherwise nil.
func Outage(err error) *fault.Error {
	if postgres.Unavailable(err) {
		return postgres.Outage(err)
	} else if errors.Is(err, context.Canceled) {
		return errInterrupted
	}
	return nil
}
