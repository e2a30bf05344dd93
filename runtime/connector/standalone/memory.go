// Package standalone runs a module with no host and no database, in the real sandbox and under its manifest.
package standalone

import (
	"context"
	"log/slog"
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// Line is a line of the connection's log.
type Line struct {
	Level slog.Level `json:"level"`
	Text  string     `json:"text"`
}

// memory is the driver's store. It gives out a fixed state, and keeps only the log.
type memory struct {
	state map[string][]byte

	mu  sync.Mutex
	log []Line
}

func (m *memory) State(context.Context) (map[string][]byte, error) { return m.state, nil }

func (*memory) Commit(context.Context, driver.Commit) error { return nil }

func (*memory) Report(driver.Report) {}

func (m *memory) Log(level slog.Level, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log = append(m.log, Line{level, text})
}
