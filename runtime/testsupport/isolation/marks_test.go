package isolation_test

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// A label names a kind of reader. Whatever is made again under an old name gets new labels.
type label string

const (
	anyOperator label = "any operator"
	anyAdmin    label = "any admin"
)

var markPattern = regexp.MustCompile(`mark\d+x`)

// marks remembers who may see each text that the test has made.
type marks struct {
	t *testing.T

	mu      sync.Mutex
	readers map[string][]label
	// found counts, for each kind of place, the marks that were rightly there.
	found map[string]int
	// steps is the history so far, for the report of a leak.
	steps []string
}

func (m *marks) note(format string, args ...any) {
	m.steps = append(m.steps, fmt.Sprintf(format, args...))
}

func (m *marks) make(readers ...label) string {
	m.mu.Lock()
	defer m.mu.Unlock()
	mark := fmt.Sprintf("mark%dx", len(m.readers))
	m.readers[mark] = readers
	return mark
}

// check ends the test if a text holds a mark that is for none of the labels.
func (m *marks) check(place, text string, labels ...label) {
	m.t.Helper()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, mark := range markPattern.FindAllString(text, -1) {
		if !slices.ContainsFunc(m.readers[mark], func(l label) bool { return slices.Contains(labels, l) }) {
			m.t.Fatalf("%s, for %q, is in the %s of %q, after:\n%s\n\n%.4000s", mark, m.readers[mark], place, labels, strings.Join(m.steps, "\n"), text)
		}
		m.found[place]++
	}
}
