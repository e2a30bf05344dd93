package grant

import (
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/chacha20poly1305"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// A handle is the captured value itself, with its expiry, encrypted under a
// secret of the connection. So any replica can spend it and nothing is stored.
// It opens only for the positions that it was made for.
const (
	handlePrefix = "bh1_"
	expirySize   = 8
)

// sealer returns a nil cipher for a capture that is discarded.
func (g *Grant) sealer(c abi.Capture) (_ cipher.AEAD, positions []byte) {
	secret := g.secrets[c.Seal]
	positions, err := abi.Marshal(c.Spend)
	if err != nil || secret == "" {
		return nil, nil
	}
	key := sha256.Sum256([]byte("bulkhead capture\x00" + secret))
	aead, _ := chacha20poly1305.NewX(key[:]) // the key has the right size
	return aead, positions
}

func (g *Grant) seal(c abi.Capture, value string) string {
	aead, positions := g.sealer(c)
	if aead == nil || len(value) > MaxSecret {
		return guard.Placeholder
	}
	nonce := make([]byte, aead.NonceSize())
	rand.Read(nonce)
	plain := append(binary.BigEndian.AppendUint64(nil, uint64(time.Now().Unix()+c.TTLS)), value...)
	return handlePrefix + base64.RawURLEncoding.EncodeToString(aead.Seal(nonce, nonce, plain, positions))
}

// unseal returns the value of a handle that was made for this position, and has not expired.
func (g *Grant) unseal(handle string, position abi.Spend) (string, error) {
	encoded, _ := strings.CutPrefix(handle, handlePrefix)
	sealed, _ := base64.RawURLEncoding.DecodeString(encoded) // what cannot be decoded does not open
	for _, c := range g.Manifest.Captures {
		aead, positions := g.sealer(c)
		if aead == nil || len(sealed) < aead.NonceSize() || !slices.Contains(c.Spend, position) {
			continue
		}
		plain, err := aead.Open(nil, sealed[:aead.NonceSize()], sealed[aead.NonceSize():], positions)
		if err == nil && time.Now().Unix() < int64(binary.BigEndian.Uint64(plain)) {
			// The server may echo it.
			g.Guard.Add(string(plain[expirySize:]))
			return string(plain[expirySize:]), nil
		}
	}
	return "", denied("the handle has expired, or was not captured for this position")
}

// spend puts the values in place of handles that stand in declared positions. Any other handle stays one.
func (g *Grant) spend(p *place) error {
	var failure error
	for _, c := range g.Manifest.Captures {
		for _, position := range c.Spend {
			open := func(text string) string {
				if !strings.HasPrefix(text, handlePrefix) {
					return text
				}
				value, err := g.unseal(text, position)
				if err != nil {
					failure = err
				}
				return value
			}
			switch {
			case position.Endpoint != p.name:
			case position.Query != "":
				p.query = replaceParameter(p.query, position.Query, open)
			default:
				p.path = replaceSegment(p.path, position.Path, open)
			}
		}
	}
	if failure == nil {
		_, failure = splitPath(p.path)
	}
	return failure
}

// replaceSegment changes the segment at "{}", if the whole path fits the pattern.
func replaceSegment(path, pattern string, change func(string) string) string {
	segments, want := strings.Split(path, "/"), strings.Split(pattern, "/")
	if !slices.EqualFunc(segments, want, func(got, want string) bool { return want == "{}" || want == "*" || got == want }) {
		return path
	}
	at := slices.Index(want, "{}")
	if value := change(segments[at]); value != segments[at] {
		segments[at] = url.PathEscape(value)
	}
	return strings.Join(segments, "/")
}

// earnedBy lists the secrets that make a capture's values arrive.
func earnedBy(m *abi.Manifest, c abi.Capture) (secrets []string) {
	for _, credential := range m.Credentials {
		if credential.Endpoint == c.Endpoint {
			secrets = append(secrets, credential.Secret)
		}
	}
	if c.Webhook {
		for _, route := range append([]abi.Route{{Verify: m.Webhook.Verify}}, m.Webhook.Routes...) {
			for _, proof := range route.Verify.Proofs {
				secrets = append(secrets, proof.Equals, proof.HMAC)
			}
		}
	}
	return secrets
}
