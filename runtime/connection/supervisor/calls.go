package supervisor

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// startTimeout is how long a call waits for its connection to start.
const startTimeout = 25 * time.Second

var (
	errNotEnabled = fault.New(fault.Conflict, "connection_disabled", "the connection is disabled or was deleted")
	errNotReady   = fault.New(fault.Unavailable, "unavailable", "the connection has not started; its status says why. Try again shortly")
)

// ErrNoWebhook means that no enabled connection receives webhooks at the address.
var ErrNoWebhook = grant.ErrNoWebhook

// Webhook passes a request to a connection's driver. The driver verifies it, calls the guest, and
// stores the messages through runner.Commit before it responds. readBody reads the body, up to a limit, and reserve
// is asked for the memory to unpack it in.
func (s *Supervisor) Webhook(
	ctx context.Context, id string, request *http.Request, readBody func(limit int) ([]byte, error), reserve func(bytes int) error,
) (response abi.Response, err error) {
	received := verify.Request{Method: request.Method, Path: request.URL.Path, Query: request.URL.RawQuery, Header: request.Header, Reserve: reserve}
	err = s.withRunner(ctx, id, func(r *runner) (err error) {
		if received.Body == nil {
			if received.Body, err = readBody(int(manifest.Limits(r.manifest).WebhookKiB << 10)); err != nil {
				return err
			}
		}
		copied := received
		copied.Header = received.Header.Clone() // Verification removes the signature, which a retry needs.
		response, err = r.driver.Load().Webhook(ctx, copied)
		return r.retryAfterRollback(ctx, err)
	})
	if errors.Is(err, errNotEnabled) {
		return response, ErrNoWebhook
	}
	return response, err
}

// withRunner calls fn with a connection's runner, and retries if the runner was replaced
// meanwhile. Every error that it returns is a fault.
func (s *Supervisor) withRunner(ctx context.Context, id string, fn func(*runner) error) error {
	var err error
	for try := range 3 {
		var r *runner
		if r, err = s.readyRunner(ctx, id, try > 0); err == nil {
			err = fn(r)
		}
		if !errors.Is(err, driver.ErrFenced) && !errors.Is(err, sandbox.ErrClosed) {
			break
		}
	}
	if err != nil && fault.Code(err) == "" {
		return fault.New(fault.Unavailable, "unavailable", "the host cannot handle this now; try again shortly").Because(err)
	}
	return err
}

// readyRunner returns an enabled connection's runner once it has a driver. It reads the
// catalog only if the runner is missing or disabled, or the caller found it stale.
func (s *Supervisor) readyRunner(ctx context.Context, id string, stale bool) (*runner, error) {
	for deadline := time.After(startTimeout); ; stale = false {
		r := s.find(id)
		if stale || r == nil || !r.fingerprint.Enabled {
			var err error
			if r, err = s.refresh(ctx, id); err != nil {
				return nil, err
			}
		}
		select {
		case <-r.ready:
		case <-deadline:
			return nil, errNotReady
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if r.driver.Load() != nil {
			return r, nil
		} else if s.find(id) == r {
			return nil, errNotReady
		}
	}
}

func (s *Supervisor) find(id string) *runner {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runners[id]
}

func (s *Supervisor) refresh(ctx context.Context, id string) (*runner, error) {
	if catalog.CheckID("id", id) != nil {
		return nil, errNotEnabled
	}
	// Anyone can send a webhook to any id, so check that it exists before queueing for sync.
	if fingerprints, err := catalog.Fingerprints(ctx, s.config.DB, []string{id}); err != nil {
		return nil, err
	} else if len(fingerprints) == 0 || !fingerprints[0].Enabled {
		return nil, errNotEnabled
	}
	if err := s.sync(ctx, []string{id}); err != nil {
		return nil, err
	}
	if r := s.find(id); r != nil && r.fingerprint.Enabled {
		return r, nil
	}
	return nil, errNotEnabled
}

// Attachment returns a file of a received message, which the connector fetches the first time.
func (s *Supervisor) Attachment(ctx context.Context, by access.Caller, message int64, index int) (messages.File, error) {
	return s.config.Inbox.Attachment(ctx, by, message, index, func(m messages.Message, attachment abi.Attachment) (file driver.File, err error) {
		err = s.withRunner(ctx, m.Connection, func(r *runner) error {
			if r.fingerprint.Key != m.ConnectionKey {
				return errNotEnabled
			}
			file, err = r.driver.Load().Attachment(ctx, attachment)
			return err
		})
		return file, err
	})
}

// Enabled reports whether this replica knows of an enabled connection with the id. It does not read the catalog.
func (s *Supervisor) Enabled(id string) bool {
	r := s.find(id)
	return r != nil && r.fingerprint.Enabled
}
