package model

import (
	"sync"
	"time"
)

const (
	// learnedLifetime is how long the lesson of an error is kept. After that, one more request may be refused.
	learnedLifetime = 10 * time.Minute
	// densityLifetime is how long a density cannot fall. It is long, since a new one moves the point where a long transcript is cut.
	densityLifetime = time.Hour

	minDensity        = 75
	densityStep       = 5
	minMeasuredTokens = 1000 // in a smaller prompt, the server's template is too much of the count
)

// knowledge is what a client knows about its server.
type knowledge struct {
	serverInfo
	// refusedSize is a context size that an error told.
	refusedSize int
	// passedSize is the length of a prompt that was measured and showed no cut.
	passedSize int
	adapted    adaptations
	// density is how many real tokens 100 estimated ones were, at most. It is zero until that is measured.
	density int
}

// memory keeps knowledge until it expires, so that a change on the server is noticed.
type memory struct {
	mu    sync.Mutex
	known knowledge

	probedUntil, refusedUntil, passedUntil, densityUntil time.Time
	adaptedUntil                                         map[adaptations]time.Time
}

// recall leaves out the lessons that have expired. A probe's result and the density hold until newer ones replace them.
func (m *memory) recall() knowledge {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, now := m.known, time.Now()
	if now.After(m.refusedUntil) {
		known.refusedSize = 0
	}
	if now.After(m.passedUntil) {
		known.passedSize = 0
	}
	for adaptation, until := range m.adaptedUntil {
		if now.Before(until) {
			known.adapted |= adaptation
		}
	}
	return known
}

func (m *memory) adapt(adaptation adaptations) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.adaptedUntil == nil {
		m.adaptedUntil = map[adaptations]time.Time{}
	}
	m.adaptedUntil[adaptation] = time.Now().Add(learnedLifetime)
}

// learnSize ignores a size of zero.
func (m *memory) learnSize(size int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if size > 0 {
		m.known.refusedSize, m.refusedUntil = size, time.Now().Add(learnedLifetime)
	}
}

func (m *memory) learnPassed(size int, lifetime time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known.passedSize, m.passedUntil = size, time.Now().Add(lifetime)
}

func (m *memory) learnOllama() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.known.kind = ollama
}

func (m *memory) probeDue() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return !time.Now().Before(m.probedUntil)
}

func (m *memory) learnProbe(info serverInfo) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if info.unanswered {
		m.known.unanswered, m.known.loading = true, info.loading
	} else {
		if info.context > m.known.context && m.known.context > 0 {
			m.known.refusedSize = 0 // the operator has raised the size
		}
		m.known.serverInfo = info
	}
	m.probedUntil = time.Now().Add(info.lifetime())
}

// calibrate compares the server's count of a prompt with the estimate. It keeps the highest ratio, so that the budget
// seldom moves. It never goes above the estimate, or one person's dense text would take room from every chat.
func (m *memory) calibrate(p prompt, counted int) {
	estimated := p.textTokens()
	if counted <= 0 || estimated < minMeasuredTokens || p.hasImages() {
		return
	}
	density := (min(counted, estimated)*100/estimated + densityStep) / densityStep * densityStep
	density = min(max(density, minDensity), 100)
	m.mu.Lock()
	defer m.mu.Unlock()
	if density >= m.known.density || time.Now().After(m.densityUntil) {
		m.known.density, m.densityUntil = density, time.Now().Add(densityLifetime)
	}
}
