// Package driver runs one connection: it calls the guest, serves the guest's host calls, and
// carries out the effects that the guest returns. A grant.Grant decides what may go where and adds
// the credentials, an egress.Transport dials, and a Store keeps the results.
//
// Every guest call is a transaction. The effects in its reply are first checked as a whole
// (effects.go). Then its messages and state are committed. Only after the commit does any other effect
// happen, such as the response to a webhook or the next poll. Data that passes to or from the guest
// has the connection's secrets redacted (redact.go).
//
// All calls go through call.go, each kind in its own lane (lanes.go), and all HTTP requests through http.go.
// Start at an entry point:
//
//   - webhook.go receives a webhook, on any replica.
//   - tools.go invokes a tool, on any replica.
//   - history.go reads a thread's earlier messages, on any replica.
//   - loop.go is the event loop for polls, sockets, streams and timers. It needs the connection's lease.
//   - deliver.go sends messages and actions. It needs the lease too.
package driver

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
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

	maxEffects = 4096
	maxFetches = 8
	maxTimers  = 32
	maxName    = 256
	maxRef     = 4096
	maxParts   = 4096
	maxLogLine = 2000
	headSize   = 4 << 10

	requestsPerSecond = 1000
	linesPerSecond    = 20
	burst             = 200
)

// ErrFenced is what a Store returns when the connection was edited, or another replica has its lease.
var ErrFenced = errors.New("the connection was changed or has moved")

// Store keeps what a connection produces.
type Store interface {
	// State returns the durable state.
	State(ctx context.Context) (map[string][]byte, error)
	// Commit stores everything or nothing. It is safe to retry.
	Commit(ctx context.Context, commit Commit) error
	// Report and Log must not block.
	Report(Report)
	Log(level slog.Level, line string)
}

// Commit is the durable part of one guest call.
type Commit struct {
	// ID is set if the commit may be retried. It lets the store drop duplicates of messages that have no id.
	ID string
	// Epoch is the lease's epoch, or 0 for a call that needs no lease.
	Epoch    int64
	Messages []abi.Message
	// State has nil for a deleted entry.
	State map[string][]byte
	Moves []abi.Move
	// Account is set if the guest named its platform account. If the connection belongs to another
	// account, the store keeps nothing of the commit and returns ErrFenced.
	Account string
	// EarlierAccount is the first account that the call named, and Account the last.
	EarlierAccount string
}

func (c Commit) empty() bool { return len(c.Messages)+len(c.State)+len(c.Moves)+len(c.Account) == 0 }

// Report is the connection's status.
type Report struct {
	State abi.State
	// Detail and Error may quote the guest, so only operators may see them.
	Detail, Error string
	// Refused is a host:port that the dialer refused, and that an operator could allow.
	Refused string
	// Failures and RetryAt carry the backoff over to the lease's next holder.
	Failures int
	RetryAt  time.Time
}

// Config holds a Driver's dependencies. The driver closes the Transport, but not the Module.
type Config struct {
	Grant     *grant.Grant
	Module    *sandbox.Module
	Transport *egress.Transport
	Store     Store
	// OnEnvelope, if set, gets a copy of every envelope that goes to the guest. Any goroutine may call it.
	OnEnvelope func(envelope []byte)
	// OnCall, if set, is told of each call into the guest, and OnCrash of each crash. Any goroutine may call
	// them, and they must not block.
	OnCall  func(op abi.Op, took time.Duration)
	OnCrash func(Crash)
	// Tracer may be nil.
	Tracer Tracer
}

// Driver is one connection with one configuration. It is safe for concurrent use.
type Driver struct {
	grant      *grant.Grant
	transport  *egress.Transport
	store      Store
	pool       *sandbox.Pool
	lanes      lanes
	limits     abi.Limits
	onEnvelope func([]byte)
	onCall     func(abi.Op, time.Duration)
	onCrash    func(Crash)
	tracer     Tracer

	requestLimiter    *rate.Limiter
	logLimiter        *rate.Limiter
	refusalLogLimiter *rate.Limiter
	repeats           repeats
	// attempt is the event loop's current attempt, or nil if this replica runs none.
	attempt atomic.Pointer[attempt]
	status  status
}

// New returns a driver that is ready for webhooks and tool calls. Run starts its event loop.
func New(config Config) *Driver {
	d := &Driver{
		grant:             config.Grant,
		transport:         config.Transport,
		store:             config.Store,
		onEnvelope:        config.OnEnvelope,
		onCrash:           config.OnCrash,
		onCall:            config.OnCall,
		tracer:            config.Tracer,
		limits:            manifest.Limits(config.Grant.Manifest),
		requestLimiter:    rate.NewLimiter(requestsPerSecond, burst),
		logLimiter:        rate.NewLimiter(linesPerSecond, burst),
		refusalLogLimiter: rate.NewLimiter(rate.Every(time.Minute), 5),
		status:            status{store: config.Store, changed: make(chan struct{})},
	}
	d.lanes = newLanes(time.Duration(d.limits.CallMS) * time.Millisecond)
	d.pool = config.Module.NewPool(d.logOutput)
	return d
}

// Close frees the guest instances and idle network connections. Call it after Run has returned.
func (d *Driver) Close() {
	d.pool.Close()
	d.transport.Close()
}

// Channel says how the connector carries messages.
func (d *Driver) Channel() *abi.Channel { return d.grant.Manifest.Channel }

// observe shows an envelope to the test kit, if it is watching, and returns it unchanged.
func (d *Driver) observe(envelope []byte) []byte {
	if d.onEnvelope != nil {
		d.onEnvelope(bytes.Clone(envelope))
	}
	return envelope
}

// status holds the latest Report, and wakes waiters when it changes.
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

// Failing reports whether the last attempt failed, and the connection has not been running since.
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

// sleep waits for the delay. It returns false if ctx ends first.
func sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}
