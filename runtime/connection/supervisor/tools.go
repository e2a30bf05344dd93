package supervisor

import (
	"context"
	"crypto/rand"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/singleflight"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// toolsTopic is notified with a connection's id and a Toolset's id when its operations were reloaded.
const toolsTopic = "tools"

// Toolset is a connection's operations. It is immutable, so callers may cache what they derive from it.
type Toolset struct {
	abi.Toolset
	// Signed means that calls are signed, so the business system can verify who is acting.
	Signed bool
	ByName map[string]*abi.Operation
	id     string
}

// toolCache holds a runner's operations.
type toolCache struct {
	current atomic.Pointer[Toolset]
	loading singleflight.Group
}

// Tools returns a connection's operations, which are loaded at first use. With
// reload, they are loaded now, and by every other replica at its next use.
func (s *Supervisor) Tools(ctx context.Context, id string, reload bool) (tools *Toolset, err error) {
	err = s.withRunner(ctx, id, func(r *runner) (err error) {
		if r.manifest.Tools == nil {
			return fault.New(fault.Invalid, "unsupported", "the connection %q offers no tools", id)
		}
		if tools = r.tools.current.Load(); tools != nil && !reload {
			return nil
		}
		select {
		case loaded := <-r.tools.loading.DoChan("", r.loadTools):
			tools, _ = loaded.Val.(*Toolset)
			return loaded.Err
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	if err == nil && reload {
		err = postgres.Notify(ctx, s.config.DB, toolsTopic, id+" "+tools.id)
	}
	return tools, err
}

// loadTools is shared by every waiting caller, so it uses the runner's context and not a caller's.
func (r *runner) loadTools() (any, error) {
	loaded, err := r.driver.Load().Tools(r.ctx)
	if r.ctx.Err() != nil {
		return nil, driver.ErrFenced
	} else if err != nil {
		return nil, fault.New(fault.Upstream, "provider_failed", "the tools of %q cannot be read: %v", r.fingerprint.ID, err)
	}
	tools := &Toolset{Toolset: loaded, Signed: r.signsCalls, ByName: map[string]*abi.Operation{}, id: rand.Text()}
	for i, operation := range loaded.Operations {
		tools.ByName[operation.Name] = &loaded.Operations[i]
	}
	r.tools.current.Store(tools)
	return tools, nil
}

// dropCachedTools handles a notice on toolsTopic. The replica that reloaded the tools keeps its copy.
func (s *Supervisor) dropCachedTools(notice string) {
	id, toolsetID, _ := strings.Cut(notice, " ")
	if r := s.find(id); r != nil {
		if tools := r.tools.current.Load(); tools != nil && tools.id != toolsetID {
			r.tools.current.CompareAndSwap(tools, nil)
		}
	}
}

// Invoke calls one of the operations that Tools returned, at most once. An error means that no request was sent.
func (s *Supervisor) Invoke(ctx context.Context, id string, operation abi.Operation, arguments string, identity grant.Identity) (driver.Invoked, error) {
	r, err := s.readyRunner(ctx, id, false)
	if err != nil {
		return driver.Invoked{}, err
	}
	return r.driver.Load().Invoke(ctx, operation, arguments, identity), nil
}
