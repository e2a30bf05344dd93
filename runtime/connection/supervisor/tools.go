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
