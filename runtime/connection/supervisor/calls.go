package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// startWait is how long a call waits for its connection to start.
const startWait = 25 * time.Second

var (
	errNotEnabled = fault.New(fault.Conflict, "connection_disabled", "the connection is disabled or was deleted")
	errNotReady   = fault.New(fault.Unavailable, "unavailable", "the connection has not started; its status says why. Try again shortly")
)

// ErrNoWebhook is the answer for an address that takes none.
var ErrNoWebhook = grant.ErrNoWebhook

// Webhook hands a request to a connection, and returns once what it held is stored. read returns the body, within a limit.
func (s *Supervisor) Webhook(ctx context.Context, id string, request *http.Request, read func(limit int) ([]byte, error)) (response abi.Response, err error) {
	r := verify.Request{Method: request.Method, Path: request.URL.Path, Query: request.URL.RawQuery, Header: request.Header}
	err = s.use(ctx, id, func(l *live) (err error) {
		if r.Body == nil {
			if r.Body, err = read(int(manifest.Limits(l.manifest).WebhookKiB << 10)); err != nil {
				return err
			}
		}
		request := r
		request.Header = r.Header.Clone() // verification strips it
		response, err = l.driver.Load().Webhook(ctx, request)
		return err
	})
	if errors.Is(err, errNotEnabled) {
		return response, grant.ErrNoWebhook
	}
	return response, err
}

// use calls a connection, and again if it was replaced meanwhile. Any failure is a fault.
func (s *Supervisor) use(ctx context.Context, id string, call func(*live) error) error {
	var err error
	for try := range 3 {
		var l *live
		if l, err = s.running(ctx, id, try > 0); err == nil {
			err = call(l)
		}
		if !errors.Is(err, driver.ErrFenced) && !errors.Is(err, sandbox.ErrClosed) {
			break
		}
	}
	if err != nil && fault.Code(err) == "" {
		s.config.Log.Debug("a call to a connection failed", "connection", id, "error", err)
		return fault.New(fault.Unavailable, "unavailable", "the host cannot handle this now; try again shortly")
	}
	return err
}

// running returns an enabled connection once it has a driver. It asks the
// database only about one that it does not know, or that is said to be stale.
func (s *Supervisor) running(ctx context.Context, id string, stale bool) (*live, error) {
	for deadline := time.After(startWait); ; stale = false {
		l := s.find(id)
		if stale || l == nil || !l.stamp.Enabled {
			var err error
			if l, err = s.refresh(ctx, id); err != nil {
				return nil, err
			}
		}
		select {
		case <-l.ready:
		case <-deadline:
			return nil, errNotReady
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if l.driver.Load() != nil {
			return l, nil
		} else if s.find(id) == l {
			return nil, errNotReady
		}
	}
}

func (s *Supervisor) find(id string) *live {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.live[id]
}

func (s *Supervisor) refresh(ctx context.Context, id string) (*live, error) {
	if catalog.CheckID("id", id) != nil {
		return nil, errNotEnabled
	}
	// Strangers can ask for any id, so only one that exists gets to wait for its turn to sync.
	if stamps, err := catalog.Fingerprints(ctx, s.config.DB, []string{id}); err != nil {
		return nil, err
	} else if len(stamps) == 0 || !stamps[0].Enabled {
		return nil, errNotEnabled
	}
	if err := s.sync(ctx, []string{id}); err != nil {
		return nil, err
	}
	if l := s.find(id); l != nil && l.stamp.Enabled {
		return l, nil
	}
	return nil, errNotEnabled
}

// Attachment returns a file of a received message, which the connector fetches the first time.
func (s *Supervisor) Attachment(ctx context.Context, by access.Caller, message int64, index int) (messages.File, error) {
	return s.config.Inbox.Attachment(ctx, by, message, index, func(m messages.Message, attachment abi.Attachment) (file driver.File, err error) {
		err = s.use(ctx, m.Connection, func(l *live) error {
			if l.stamp.Key != m.ConnectionKey {
				return errNotEnabled
			}
			file, err = l.driver.Load().Attachment(ctx, attachment)
			return err
		})
		return file, err
	})
}

// toolsTopic is notified with a connection's id and a Toolset's stamp when its operations were read again.
const toolsTopic = "tools"

// Toolset is a provider's operations. It never changes, so a reader may keep what it derives from one.
type Toolset struct {
	abi.Toolset
	// Signed says that the business system can check who is acting.
	Signed bool
	ByName map[string]*abi.Operation
	stamp  string
}

// toolCache holds the operations for as long as a connection's settings stay the same.
type toolCache struct {
	current atomic.Pointer[Toolset]
	reading singleflight.Group
}

// CodeProviderFailed is the code of a fault whose message may hold the connector's own words.
const CodeProviderFailed = "provider_failed"

// Tools returns a provider's operations, which are read at first use. With
// again, they are read now, and by every other replica at its next use.
func (s *Supervisor) Tools(ctx context.Context, id string, again bool) (tools *Toolset, err error) {
	err = s.use(ctx, id, func(l *live) (err error) {
		if l.manifest.Tools == nil {
			return fault.New(fault.Invalid, "unsupported", "the connection %q offers no tools", id)
		}
		if tools = l.tools.current.Load(); tools != nil && !again {
			return nil
		}
		select {
		case read := <-l.tools.reading.DoChan("", l.readTools):
			tools, _ = read.Val.(*Toolset)
			return read.Err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err == nil && again {
		err = postgres.Notify(ctx, s.config.DB, toolsTopic, id+" "+tools.stamp)
	}
	return tools, err
}

// readTools serves every caller that waits, so it runs for as long as the connection does.
func (l *live) readTools() (any, error) {
	read, err := l.driver.Load().Tools(l.ctx)
	if l.ctx.Err() != nil {
		return nil, driver.ErrFenced
	} else if err != nil {
		return nil, fault.New(fault.Upstream, CodeProviderFailed, "the tools of %q cannot be read: %v", l.stamp.ID, err)
	}
	tools := &Toolset{Toolset: read, Signed: l.signs, ByName: map[string]*abi.Operation{}, stamp: rand.Text()}
	for i, operation := range read.Operations {
		tools.ByName[operation.Name] = &read.Operations[i]
	}
	l.tools.current.Store(tools)
	return tools, nil
}

func (s *Supervisor) forgetTools(notice string) {
	id, stamp, _ := strings.Cut(notice, " ")
	if l := s.find(id); l != nil {
		if tools := l.tools.current.Load(); tools != nil && tools.stamp != stamp {
			l.tools.current.CompareAndSwap(tools, nil)
		}
	}
}

// Invoke calls one of the operations that Tools returned, at most once. An error means that nothing left.
func (s *Supervisor) Invoke(ctx context.Context, id string, operation abi.Operation, arguments string, who grant.Identity) (driver.Invoked, error) {
	l, err := s.running(ctx, id, false)
	if err != nil {
		return driver.Invoked{}, err
	}
	return l.driver.Load().Invoke(ctx, operation, arguments, who), nil
}
