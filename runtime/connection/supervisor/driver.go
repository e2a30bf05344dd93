package supervisor

import (
	"context"
	"log/slog"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

func (r *runner) newDriver(ctx context.Context, loaded *registry.Loaded) (*driver.Driver, error) {
	connection, granted, err := r.supervisor.config.Catalog.Grant(ctx, r.fingerprint, loaded.Manifest, r.supervisor.hookURL(r.fingerprint.ID))
	if err != nil {
		return nil, err
	}
	transport, err := r.supervisor.config.Dialer.Transport(connection.AllowPrivate, connection.CA)
	if err != nil {
		return nil, err
	}
	r.signsCalls = loaded.Manifest.Tools != nil && slices.Contains(connection.ConfiguredSecrets, loaded.Manifest.Tools.Sign)
	recorder := r.supervisor.config.Diagnostics.Recorder(r.fingerprint.Key, loaded.Manifest, loaded.Digest)
	onCrash := func(crash driver.Crash) {
		recorder.Crashed(crash)
		r.crashed(crash)
	}
	return driver.New(driver.Config{
		Grant: granted, Module: loaded.Module, Transport: transport, Store: r, OnCall: recorder.Called, OnCrash: onCrash, Tracer: recorder,
	}), nil
}

// Diagnostics returns the service to which the drivers report.
func (s *Supervisor) Diagnostics() *diagnostics.Service { return s.config.Diagnostics }

// State, Commit, Report and Log implement driver.Store.
func (r *runner) State(ctx context.Context) (map[string][]byte, error) {
	state, err := r.supervisor.config.Inbox.State(ctx, r.fingerprint.Key)
	r.logFailure(ctx, "reading a connection's state", err)
	return state, err
}

func (r *runner) Commit(ctx context.Context, commit driver.Commit) error {
	err := r.supervisor.config.Inbox.Commit(ctx, r.fingerprint, commit)
	// A webhook's failure is logged with its request. The event loop only tries again.
	if commit.Epoch != 0 {
		r.logFailure(ctx, "storing what a connection has received", err)
	}
	return err
}

func (r *runner) Report(report driver.Report) {
	if held := r.lease.Load(); held != nil {
		held.Report(lease.Status{
			Generation: r.fingerprint.Generation, State: report.State, Detail: report.Detail, Error: report.Error,
			Refused: report.Refused, Failures: report.Failures, RetryAt: report.RetryAt,
		})
	}
}

func (r *runner) Log(level slog.Level, line string) {
	r.supervisor.config.Logs.add(r.fingerprint.Key, level, line)
}
