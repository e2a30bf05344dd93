package standalone

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// Line is a line of the connection's log.
type Line struct {
	Level string `json:"level"`
	Text  string `json:"text"`
}

// memory is the driver's store. It gives out a fixed state, and keeps only the log and the latest refused address.
type memory struct {
	state map[string][]byte

	mu      sync.Mutex
	log     []Line
	refused string
}

func (m *memory) State(context.Context) (map[string][]byte, error) { return m.state, nil }

func (*memory) Commit(context.Context, driver.Commit) error { return nil }

func (m *memory) Report(report driver.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.refused = report.Refused
}

func (m *memory) Log(level slog.Level, text string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log = append(m.log, Line{strings.ToLower(level.String()), text})
}
