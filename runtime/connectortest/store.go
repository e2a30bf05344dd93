package connectortest

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

var errBroken = errors.New("the store is away")

// memory is the driver's store, in place of PostgreSQL.
type memory struct {
	mu       sync.Mutex
	changed  chan struct{}
	state    map[string][]byte
	seen     map[[2]string]bool
	messages []abi.Message
	moves    []abi.Move
	log      []string
	status   Status
	// broken makes commits fail, and refused counts those.
	broken  bool
	refused int
}

func newMemory(state map[string][]byte) *memory {
	m := &memory{changed: make(chan struct{}), state: map[string][]byte{}, seen: map[[2]string]bool{}}
	maps.Copy(m.state, state)
	return m
}

func (m *memory) change(apply func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	apply()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *memory) State(context.Context) (map[string][]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return maps.Clone(m.state), nil
}

func (m *memory) Commit(_ context.Context, commit driver.Commit) (err error) {
	m.change(func() {
		if m.broken {
			m.refused++
			err = errBroken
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
		m.moves = append(m.moves, commit.Moves...)
	})
	return err
}

func (m *memory) Report(report driver.Report) {
	m.change(func() { m.status = Status{State: report.State, Detail: report.Detail, Error: report.Error} })
}

func (m *memory) Log(_ slog.Level, line string) {
	m.change(func() { m.log = append(m.log, line) })
}
