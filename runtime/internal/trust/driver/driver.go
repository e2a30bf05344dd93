// Package driver runs one connection: it calls the guest, answers its host
// calls, and carries out its effects.
//
// Every guest call is one transaction. Its reply becomes a plan that is checked
// whole (plan.go); the messages and state in it are committed; only then does
// anything else leave. Webhooks (webhook.go) can arrive at any replica. The
// lane (lane.go) and deliveries (deliver.go) run only under a lease.
//
// The driver holds no SQL and reads no secret: a Store keeps things, and a
// grant.Grant decides what may go where.
package driver

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// Limits that a manifest cannot change. docs/abi.md lists them.
const (
	MaxFile = 50 << 20

	maxEffects     = 4096
	maxFetches     = 8
	maxTimers      = 32
	maxName        = 256
	maxAttachments = 32
	maxRef         = 4096
	maxParts       = 4096
	maxLogLine     = 2000
	headSize       = 4 << 10

	requestsPerSecond = 1000
	linesPerSecond    = 20
	burst             = 200
)

// ErrFenced is a Store's answer when the connection has changed, or its lease has passed to another replica.
var ErrFenced = errors.New("the connection was changed or has moved")

// Store keeps what a connection produces.
type Store interface {
	// State returns the durable state.
	State(ctx context.Context) (map[string][]byte, error)
	// Commit stores all of it or nothing. Repeating one is harmless.
	Commit(ctx context.Context, commit Commit) error
	// Report and Log must not block.
	Report(Report)
	Log(level slog.Level, line string)
}

// Commit is the durable part of one guest call.
type Commit struct {
	// ID is set on a commit that may be repeated. It tells the repeat of a message that has no id from a new one.
	ID string
	// Epoch is that of the lease, or 0 for a call that needs none.
	Epoch    int64
	Messages []abi.Message
	// State has nil for a deleted entry.
	State map[string][]byte
	Moves []abi.Move
}

func (c Commit) empty() bool { return len(c.Messages)+len(c.State)+len(c.Moves) == 0 }

// Report is how the connection is doing.
type Report struct {
	State abi.State
	// Detail and Error may hold the guest's words: they are for operators only.
	Detail, Error string
	// Refused is a host:port that an operator could allow.
	Refused string
	// Failures and RetryAt carry the backoff over to the lease's next holder.
	Failures int
	RetryAt  time.Time
}

// Config is what a Driver is made of. The driver closes the Scope, and not the Module.
type Config struct {
	Grant  *grant.Grant
	Module *sandbox.Module
	Scope  *egress.Scope
	Store  Store
	// Witness, if set, sees every envelope that goes to the guest, from any goroutine.
	Witness func(envelope []byte)
}

// Driver is one connection with one configuration. It is safe for concurrent use.
type Driver struct {
	grant   *grant.Grant
	scope   *egress.Scope
	store   Store
	pool    *sandbox.Pool
	limits  abi.Limits
	witness func([]byte)

	requests, lines, strangers *rate.Limiter
	// attempt is the lane's current attempt, if this replica runs one.
	attempt atomic.Pointer[attempt]
	status  status
}

// New returns a driver that is ready for webhooks. Run starts its lane.
func New(config Config) *Driver {
	d := &Driver{
		grant:     config.Grant,
		scope:     config.Scope,
		store:     config.Store,
		witness:   config.Witness,
		limits:    manifest.Limits(config.Grant.Manifest),
		requests:  rate.NewLimiter(requestsPerSecond, burst),
		lines:     rate.NewLimiter(linesPerSecond, burst),
		strangers: rate.NewLimiter(rate.Every(time.Minute), 5),
		status:    status{store: config.Store, changed: make(chan struct{})},
	}
	d.pool = config.Module.NewPool(func(line string) { d.log(slog.LevelInfo, "%s", line) })
	return d
}

// Close frees the instances and idle network connections, once Run has returned.
func (d *Driver) Close() {
	d.pool.Close()
	d.scope.Close()
}

// Channel says how the connector carries messages.
func (d *Driver) Channel() *abi.Channel { return d.grant.Manifest.Channel }

func (d *Driver) witnessed(envelope []byte) []byte {
	if d.witness != nil {
		d.witness(bytes.Clone(envelope))
	}
	return envelope
}

// status is the latest Report, which can be waited on.
type status struct {
	store Store

	mu      sync.Mutex
	report  Report
	changed chan struct{}
}

func (s *status) update(change func(*Report)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.report
	change(&s.report)
	if s.report == before {
		return
	}
	s.store.Report(s.report)
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *status) current() (Report, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.report, s.changed
}

// Failing reports whether the last attempt failed and none has worked since.
func (d *Driver) Failing() bool {
	report, _ := d.status.current()
	return report.State == abi.Failing
}

// WaitRunning returns once the connection is running on this replica.
func (d *Driver) WaitRunning(ctx context.Context) error {
	for {
		report, changed := d.status.current()
		if report.State == abi.Running {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (d *Driver) log(level slog.Level, format string, args ...any) {
	if d.lines.Allow() {
		d.store.Log(level, d.fitToShow(fmt.Sprintf(format, args...)))
	}
}

// traces reports whether calls are logged. The lines hold no message text, query or body.
func (d *Driver) traces() bool {
	return strings.HasSuffix(d.grant.Manifest.Version, manifest.DevSuffix)
}

func (d *Driver) traceCall(op abi.Op, began time.Time, reply *abi.Reply, err error) {
	if !d.traces() {
		return
	}
	outcome := []string{"ok"}
	for _, effect := range reply.Effects {
		outcome = append(outcome, string(effect.Op))
	}
	if err != nil {
		outcome = []string{"failed: " + err.Error()}
	} else if reply.Err != nil {
		outcome = []string{reply.Err.Code + ": " + reply.Err.Message}
	}
	d.log(slog.LevelDebug, "call %s (%v): %s", op, time.Since(began).Round(100*time.Microsecond), strings.Join(outcome, ", "))
}

// traceRequest leaves a request with no response to the lines for refusals and failed calls.
func (d *Driver) traceRequest(r abi.Request, response *http.Response) {
	if d.traces() && response != nil {
		d.log(slog.LevelDebug, "request %s %s %s: %d", cmp.Or(r.Method, http.MethodGet), r.Endpoint, cmp.Or(r.Path, "/"), response.StatusCode)
	}
}

// sleep reports whether the whole delay passed.
func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
