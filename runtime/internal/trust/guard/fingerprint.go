package guard

import (
	"crypto/sha256"
	"encoding/binary"
	"regexp"
)

// wordLike matches a secret that gets no fingerprint. A fingerprint cannot be taken back, so a word that was once
// saved as a secret, such as "password", would be masked in every message for good.
var wordLike = regexp.MustCompile(`^[A-Za-z][a-z]{0,14}$`)

// Fingerprint recognizes a secret in its plain form, without holding it.
type Fingerprint struct {
	// Start is a short hash of the first bytes, which rules out nearly every position in a text.
	Start  uint16            `json:"start"`
	Length int               `json:"length"`
	Sum    [sha256.Size]byte `json:"sum"`
}

// startOf hashes the first MinAnywhere bytes.
func startOf(data []byte) uint16 {
	start := uint64(binary.LittleEndian.Uint32(data))<<16 | uint64(binary.LittleEndian.Uint16(data[4:]))
	return uint16(start * 0x9e3779b97f4a7c15 >> 48)
}

// FingerprintOf returns a secret's fingerprint, unless the secret could be ordinary text.
func FingerprintOf(secret string) (_ Fingerprint, ok bool) {
	if !distinctive(secret) || wordLike.MatchString(secret) {
		return Fingerprint{}, false
	}
	return Fingerprint{startOf([]byte(secret)), len(secret), sha256.Sum256([]byte(secret))}, true
}

// AlsoRedact makes the Redact methods replace the secrets that have these fingerprints. The Contains methods ignore
// them. It must be called before the guard is used.
func (g *Guard) AlsoRedact(fingerprints []Fingerprint) {
	g.former = map[uint16][]Fingerprint{}
	for _, f := range fingerprints {
		g.former[f.Start], g.longestFormer = append(g.former[f.Start], f), max(g.longestFormer, f.Length)
	}
}

// findToRedact is find, with the secrets that have a fingerprint.
func (g *Guard) findToRedact(data []byte) []span {
	spans := g.find(data)
	for at := 0; len(g.former) > 0 && at+MinAnywhere <= len(data); at++ {
		for _, f := range g.former[startOf(data[at:])] {
			if end := at + f.Length; end <= len(data) && sha256.Sum256(data[at:end]) == f.Sum {
				spans = append(spans, span{start: at, end: end})
			}
		}
	}
	return spans
}
