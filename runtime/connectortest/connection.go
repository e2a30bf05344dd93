package connectortest

import (
	"bytes"
	"context"
	"encoding/json"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Settings are what an operator would enter. Admission is the host's job, and
// plays no part here: every emitted message is kept.
type Settings struct {
	// Config holds the public fields. Each endpoint's address is allowed, if it is on loopback.
	Config map[string]any
	// Secrets may also give the value of a generated secret.
	Secrets map[string]string
	// CA is a PEM certificate to trust.
	CA string
	// State is the durable state of an earlier connection, to test a restart.
	State map[string][]byte
}

// Connection is a running connector.
type Connection struct {
	t      testing.TB
	driver *driver.Driver
	store  *memory
	stop   func()
	// taken counts the messages that NextMessage has returned, under the store's lock.
	taken int

	mu    sync.Mutex
	files map[string]driver.File
	seen  [][]byte
}

// Status is how a connection is doing, as an operator would see it.
type Status struct {
	State         abi.State
	Detail, Error string
}

const hookURL = "https://bulkhead.example/hooks/test"

// Start checks the settings as the host would, and opens a connection. It stops when the test ends.
func (m *Module) Start(t testing.TB, settings Settings) *Connection {
	t.Helper()
	granted, err := m.grant(settings)
	testenv.Check(t, err)
	var allowed []string
	for _, origin := range granted.Origins() {
		allowed = append(allowed, net.JoinHostPort(origin.Host, strconv.Itoa(int(origin.Port))))
	}
	dialer, err := egress.New(egress.Config{Network: egress.LoopbackOnly()})
	testenv.Check(t, err)
	scope, err := dialer.Scope(allowed, settings.CA)
	testenv.Check(t, err)

	c := &Connection{t: t, store: newMemory(settings.State), files: map[string]driver.File{}}
	c.driver = driver.New(driver.Config{Grant: granted, Module: m.compiled, Scope: scope, Store: c.store, OnEnvelope: c.witness})
	ctx, cancel := context.WithCancel(context.Background())
	var lane sync.WaitGroup
	lane.Go(func() { c.driver.Run(ctx, driver.Lease{Epoch: 1, Valid: func() bool { return true }}) })
	c.stop = sync.OnceFunc(func() {
		cancel()
		lane.Wait()
		c.driver.Close()
	})
	t.Cleanup(func() {
		c.stop()
		if t.Failed() {
			t.Logf("the connection's log:\n%s", strings.Join(c.Log(), "\n"))
		}
	})
	return c
}

// Check returns the error that an operator would get for these settings, if any.
func (m *Module) Check(settings Settings) error {
	_, err := m.grant(settings)
	return err
}

func (m *Module) grant(settings Settings) (*grant.Grant, error) {
	config := map[string]any{}
	maps.Copy(config, settings.Config)
	encoded, err := json.Marshal(config)
	if err != nil {
		return nil, err
	}
	if config, err = grant.DecodeObject(encoded); err != nil {
		return nil, err
	}
	secrets := map[string]string{}
	for _, name := range m.Manifest.Generated {
		secrets[name] = grant.Generate()
	}
	for name, value := range settings.Secrets {
		secrets[name] = strings.TrimSpace(value) // as the host does when it saves one
	}
	maps.DeleteFunc(secrets, func(_, value string) bool { return value == "" })
	return grant.New(m.Manifest, grant.Settings{Config: config, Secrets: secrets}, hookURL)
}

// Stop ends the connection early. What it stored can still be read.
func (c *Connection) Stop() { c.stop() }

// HookURL is the address that the host gives the platform. Nothing listens there: use Webhook.
func (c *Connection) HookURL() string { return hookURL }

// Status returns the connection's status now.
func (c *Connection) Status() Status {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return c.store.status
}

// WaitStatus waits until the connection is in the given state.
func (c *Connection) WaitStatus(state abi.State) (status Status) {
	c.t.Helper()
	c.await("the status is "+string(state), func() bool {
		status = c.store.status
		return status.State == state
	})
	return status
}

// NextMessage waits for a message that it has not returned before.
func (c *Connection) NextMessage() (message abi.Message) {
	c.t.Helper()
	c.await("a message arrives", func() bool {
		if c.taken == len(c.store.messages) {
			return false
		}
		message = c.store.messages[c.taken]
		c.taken++
		return true
	})
	return message
}

// await calls holds with the store locked, after each change.
func (c *Connection) await(what string, holds func() bool) {
	c.t.Helper()
	for deadline := time.After(testenv.Timeout); ; {
		c.store.mu.Lock()
		done, changed := holds(), c.store.changed
		c.store.mu.Unlock()
		if done {
			return
		}
		select {
		case <-changed:
		case <-deadline:
			c.t.Fatalf("gave up waiting until %s; the status is %+v", what, c.Status())
		}
	}
}

// Messages returns all messages so far, without duplicates.
func (c *Connection) Messages() []abi.Message { return snapshot(c.store, &c.store.messages) }

// Moves returns the conversation moves so far.
func (c *Connection) Moves() []abi.Move { return snapshot(c.store, &c.store.moves) }

// Log returns the connection's log so far.
func (c *Connection) Log() []string { return snapshot(c.store, &c.store.log) }

// State returns the durable state, for Settings.State.
func (c *Connection) State() map[string][]byte {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return maps.Clone(c.store.state)
}

func snapshot[T any](m *memory, list *[]T) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(*list)
}

// Outage takes the store away, and then runs cause, which must lead to a commit.
// It returns when one has been refused and tried again, with the function that
// brings the store back. Until then, nothing may be acknowledged to the platform.
func (c *Connection) Outage(cause func()) (end func()) {
	c.t.Helper()
	c.store.change(func() { c.store.broken, c.store.refused = true, 0 })
	cause()
	c.await("a commit is refused twice", func() bool { return c.store.refused >= 2 })
	return func() { c.store.change(func() { c.store.broken = false }) }
}

func (c *Connection) witness(envelope []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen = append(c.seen, bytes.Clone(envelope))
}

// Saw reports whether this text was in anything that the host gave the guest.
func (c *Connection) Saw(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.seen, func(envelope []byte) bool { return bytes.Contains(envelope, []byte(text)) })
}
