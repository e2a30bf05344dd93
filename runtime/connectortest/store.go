package connectortest

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

var errStoreUnavailable = errors.New("the store is unavailable")

// memoryStore implements driver.Store in place of PostgreSQL.
type memoryStore struct {
	mu       sync.Mutex
	changed  chan struct{}
	state    map[string][]byte
	seen     map[[2]string]bool
	messages []abi.Message
	moves    []abi.Move
	account  string
	log      []LogEntry
	status   Status
	// failing makes commits fail, and failures counts them.
	failing  bool
	failures int
}

func newMemoryStore(state map[string][]byte) *memoryStore {
	m := &memoryStore{changed: make(chan struct{}), state: map[string][]byte{}, seen: map[[2]string]bool{}}
	maps.Copy(m.state, state)
	return m
}

func (m *memoryStore) change(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *memoryStore) State(context.Context) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.state), nil
}

func (m *memoryStore) Commit(_ context.Context, commit driver.Commit) (err error) {
	m.change(func() {
		if m.failing {
			m.failures++
			err = errStoreUnavailable
			return
		}
		for _, message := range commit.Messages {
			key := [2]string{message.ConversationID, message.MessageID}
			if message.MessageID == "" || !m.seen[key] {
				m.seen[key] = true
				m.messages = append(m.messages, message)
			}
		}
		maps.Copy(m.state, commit.State)
		maps.DeleteFunc(m.state, func(_ string, value []byte) bool { return value == nil })
		m.account = cmp.Or(commit.Account, m.account)
		m.moves = append(m.moves, commit.Moves...)
	})
	return err
}

func (m *memoryStore) Report(report driver.Report) {
	m.change(func() { m.status = Status{State: report.State, Detail: report.Detail, Error: report.Error} })
}

func (m *memoryStore) Log(level slog.Level, line string) {
	m.change(func() { m.log = append(m.log, LogEntry{level, line}) })
}
