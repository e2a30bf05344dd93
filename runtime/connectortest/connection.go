package connectortest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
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

// Settings are what an operator would enter. The host's admission rules do not apply here: every
// emitted message is kept.
type Settings struct {
	// Config holds the settings that are not secret. An endpoint's address is reachable if it is on loopback.
	Config map[string]any
	// Secrets holds the secrets by name. It may also fix the value of a generated secret.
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
	store  *memoryStore
	stop   func()
	// returned counts the messages that NextMessage has returned. The store's lock guards it.
	returned int

	mu        sync.Mutex
	files     map[string]driver.File
	envelopes [][]byte
}

// Status is a connection's status, as an operator would see it.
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
	transport, err := dialer.Transport(allowed, settings.CA)
	testenv.Check(t, err)

	c := &Connection{t: t, store: newMemoryStore(settings.State), files: map[string]driver.File{}}
	c.driver = driver.New(driver.Config{Grant: granted, Module: m.compiled, Transport: transport, Store: c.store, OnEnvelope: c.recordEnvelope})
	ctx, cancel := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() { c.driver.Run(ctx, driver.Lease{Epoch: 1, Valid: func() bool { return true }}) })
	c.stop = sync.OnceFunc(func() {
		cancel()
		loop.Wait()
		c.driver.Close()
	})
	t.Cleanup(func() {
		c.stop()
		if t.Failed() {
			var log strings.Builder
			for _, entry := range c.LogEntries() {
				fmt.Fprintf(&log, "\n%-5s %s", entry.Level, entry.Text)
			}
			t.Logf("the connection's log:%s", &log)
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
		if c.returned == len(c.store.messages) {
			return false
		}
		message = c.store.messages[c.returned]
		c.returned++
		return true
	})
	return message
}

// await waits until condition is true. It calls condition with the store locked, after each change.
func (c *Connection) await(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.After(testenv.Timeout); ; {
		c.store.mu.Lock()
		done, changed := condition(), c.store.changed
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

// Account returns the platform account that the connector last named, or "" if it has named none.
func (c *Connection) Account() string {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return c.store.account
}

// LogEntry is an entry of a connection's log. That of a crash has several lines.
type LogEntry struct {
	Level slog.Level
	Text  string
}

// LogEntries returns the connection's log so far.
func (c *Connection) LogEntries() []LogEntry { return snapshot(c.store, &c.store.log) }

// Log returns the texts of LogEntries.
func (c *Connection) Log() (texts []string) {
	for _, entry := range c.LogEntries() {
		texts = append(texts, entry.Text)
	}
	return texts
}

// State returns the durable state, for Settings.State.
func (c *Connection) State() map[string][]byte {
	c.store.mu.Lock()
	defer c.store.mu.Unlock()
	return maps.Clone(c.store.state)
}

func snapshot[T any](m *memoryStore, list *[]T) []T {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(*list)
}

// Outage makes the store fail, and then runs cause, which must make the connector commit something.
// It returns once a commit has failed and been retried. Calling end restores the store. Until then,
// the connector must acknowledge nothing to the platform.
func (c *Connection) Outage(cause func()) (end func()) {
	c.t.Helper()
	c.store.change(func() { c.store.failing, c.store.failures = true, 0 })
	cause()
	c.await("a commit is refused twice", func() bool { return c.store.failures >= 2 })
	return func() { c.store.change(func() { c.store.failing = false }) }
}

func (c *Connection) recordEnvelope(envelope []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.envelopes = append(c.envelopes, bytes.Clone(envelope))
}

// Saw reports whether the text was in anything that the host passed to the connector. Use it to
// check that a secret never reached it.
func (c *Connection) Saw(text string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.envelopes, func(envelope []byte) bool { return bytes.Contains(envelope, []byte(text)) })
}
