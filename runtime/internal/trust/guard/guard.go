// Package guard finds and redacts known secrets in data. It is a second line of defence: the first
// is that the host adds credentials itself and never gives them to a guest. The guard catches a
// secret that a server echoes back.
//
// A secret is found as it is, percent-encoded or JSON-escaped in any mixture, in base64 at any
// alignment, in hex, and HTML-escaped or escaped twice in the ways that common libraries do it. A
// Guard therefore keeps each secret in memory, in plain text and in each of these forms (forms.go).
// search.go looks for the forms, in the data as it is and with its escapes undone.
package guard

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"sync"
	"sync/atomic"
)

// MinLength is the length of the shortest secret that New searches for. Shorter ones may match ordinary
// text, and are left to Echoes.
const MinLength = 8

// Placeholder replaces a redacted secret.
const Placeholder = "[redacted]"

// maxAdded bounds the short-lived secrets that are remembered.
const maxAdded = 16

// Guard searches data for a set of secrets. It is safe for concurrent use.
type Guard struct {
	fixed   int
	addMu   sync.Mutex
	secrets atomic.Pointer[[]secret]
	// former holds fingerprints by their Start.
	former        map[uint16][]Fingerprint
	longestFormer int
}

// New returns a guard for the secrets.
func New(secrets ...string) *Guard {
	var known []secret
	for _, text := range secrets {
		if len(text) >= MinLength {
			known = append(known, newSecret(text))
		}
	}
	return guardOf(known)
}

func guardOf(known []secret) *Guard {
	g := &Guard{fixed: len(known)}
	g.secrets.Store(&known)
	return g
}

// Add adds a short-lived secret, such as an access token. Only the latest maxAdded are kept.
func (g *Guard) Add(text string) {
	g.addMu.Lock()
	defer g.addMu.Unlock()
	known := *g.secrets.Load()
	if len(text) < MinLength || slices.ContainsFunc(known, func(s secret) bool { return s.text == text }) {
		return
	}
	recent := known[max(g.fixed, len(known)-maxAdded+1):]
	known = slices.Concat(known[:g.fixed], recent, []secret{newSecret(text)})
	g.secrets.Store(&known)
}

// Contains reports whether data holds a secret.
func (g *Guard) Contains(data []byte) bool { return len(g.find(data)) > 0 }

// ContainsJSON reports whether a value's JSON holds a secret. It returns true if the value cannot be encoded.
func (g *Guard) ContainsJSON(value any) bool {
	encoded, err := json.Marshal(value)
	return err != nil || g.Contains(encoded)
}

// SurelyClean reports whether data has no form of a secret, and no "%" or "\" that could start an escape.
// A guard with fingerprints is never sure.
func (g *Guard) SurelyClean(data []byte) bool {
	return len(g.former) == 0 && bytes.IndexByte(data, '%') < 0 && bytes.IndexByte(data, '\\') < 0 && len(findForms(*g.secrets.Load(), data)) == 0
}

// ContainsFold is like Contains, but ignores letter case. It is for short text such as a header's name.
func (g *Guard) ContainsFold(text string) bool {
	for _, data := range [][]byte{bytes.ToLower([]byte(text)), bytes.ToLower(unescape([]byte(text), "%"))} {
		for _, s := range *g.secrets.Load() {
			if slices.ContainsFunc(s.folded, func(form []byte) bool { return bytes.Contains(data, form) }) {
				return true
			}
		}
	}
	return false
}

// Redact replaces each secret in data with Placeholder. Clean data is returned without a copy.
func (g *Guard) Redact(data []byte) []byte { return redact(data, g.findToRedact(data)) }

// RedactStart returns at most size bytes from the start of data, redacted. If data is truncated,
// its last bytes are left out, since they may be the start of a secret.
func (g *Guard) RedactStart(data []byte, size int, truncated bool) []byte {
	const maxEscapeSize = len(`\u00XX`)
	longestForm := g.longestFormer
	for _, s := range *g.secrets.Load() {
		for _, form := range s.forms {
			longestForm = max(longestForm, maxEscapeSize*len(form))
		}
	}
	keep := min(size, len(data))
	if truncated {
		keep = max(min(keep, len(data)-longestForm), 0)
	}
	spans := slices.DeleteFunc(g.findToRedact(data[:min(len(data), keep+longestForm)]), func(s span) bool { return s.start >= keep })
	clean := redact(data[:keep], spans)
	return clean[:min(len(clean), size)]
}

// redact replaces the spans, which must start within data and may end beyond it.
func redact(data []byte, spans []span) []byte {
	if len(spans) == 0 {
		return data
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var clean []byte
	done := 0
	for _, s := range spans {
		if s.start >= done {
			clean = append(append(clean, data[done:s.start]...), Placeholder...)
		}
		done = max(done, s.end)
	}
	return append(clean, data[min(done, len(data)):]...)
}

// RedactString is Redact for text.
func (g *Guard) RedactString(text string) string { return string(g.Redact([]byte(text))) }
