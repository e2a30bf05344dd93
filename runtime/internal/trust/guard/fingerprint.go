package guard

import (
	"crypto/sha256"
	"encoding/binary"
)

// minFingerprinted is the length of the shortest secret that gets a fingerprint. A fingerprint cannot be taken back, so
// a word that was saved as a secret by mistake should not get one.
const minFingerprinted = 16

// Fingerprint recognizes a secret in its plain form, without holding it.
type Fingerprint struct {
	// Start is a short hash of the first bytes, which rules out nearly every position in a text.
	Start  uint16            `json:"start"`
	Length int               `json:"length"`
	Sum    [sha256.Size]byte `json:"sum"`
}

func startOf(data []byte) uint16 {
	return uint16((binary.LittleEndian.Uint64(data)*0x9e3779b97f4a7c15 ^ binary.LittleEndian.Uint64(data[8:])) * 0x9e3779b97f4a7c15 >> 48)
}

// FingerprintOf returns a secret's fingerprint, unless it is too short to have one.
func FingerprintOf(secret string) (_ Fingerprint, ok bool) {
	if len(secret) < minFingerprinted {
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
	for at := 0; len(g.former) > 0 && at+minFingerprinted <= len(data); at++ {
		for _, f := range g.former[startOf(data[at:])] {
			if end := at + f.Length; end <= len(data) && sha256.Sum256(data[at:end]) == f.Sum {
				spans = append(spans, span{start: at, end: end})
			}
		}
	}
	return spans
}
