package grant

import (
	"bytes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"mime"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/crypto/chacha20poly1305"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// CaptureFrom returns a response body or a frame in which each value that the manifest captures
// from that target is replaced by a handle.
func (g *Grant) CaptureFrom(target abi.Target, data []byte) []byte {
	if len(g.Manifest.Captures) == 0 {
		return data
	}
	return g.captureJSON(data, g.capturesFor(target))
}

// CapturesFrom reports whether the manifest captures any value from the target.
func (g *Grant) CapturesFrom(target abi.Target) bool { return len(g.capturesFor(target)) > 0 }

func (g *Grant) capturesFor(target abi.Target) []abi.Capture {
	segments, _ := splitPath(escapeInvalid(target.Path)) // an invalid path was refused before anything was received
	return g.captures(func(c abi.Capture) bool { return c.Endpoint == target.Endpoint && hasPathPrefix(segments, c.Request) })
}

// CaptureWebhook is CaptureFrom for a webhook's body.
func (g *Grant) CaptureWebhook(contentType string, body []byte) []byte {
	if mediaType, _, _ := mime.ParseMediaType(contentType); mediaType != "application/x-www-form-urlencoded" {
		return g.captureJSON(body, g.captures(func(c abi.Capture) bool { return c.Webhook && c.Form == "" }))
	}
	for _, c := range g.captures(func(c abi.Capture) bool { return c.Form != "" }) {
		body = []byte(replaceParameter(string(body), c.Form, func(value string) string {
			if c.JSON == "" {
				return g.replaceValue(c, value)
			}
			return string(g.captureJSON([]byte(value), []abi.Capture{c}))
		}))
	}
	return body
}

func (g *Grant) captures(applies func(abi.Capture) bool) []abi.Capture {
	return slices.DeleteFunc(slices.Clone(g.Manifest.Captures), func(c abi.Capture) bool { return !applies(c) })
}

// captureJSON replaces the captured strings, and leaves every other byte as it is. It drops
// everything from the first byte that is not JSON, since a guest could otherwise ask the server for
// an encoding in which the value is not found.
func (g *Grant) captureJSON(data []byte, captures []abi.Capture) []byte {
	if len(captures) == 0 {
		return data
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(data), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	var out []byte
	for copied := 0; ; {
		start := int(decoder.InputOffset())
		token, err := decoder.ReadToken()
		if errors.Is(err, io.EOF) {
			return append(out, data[copied:]...)
		} else if err != nil {
			return append(out, data[copied:start]...)
		}
		if token.Kind() != '"' {
			continue
		}
		if index := slices.IndexFunc(captures, func(c abi.Capture) bool { return pointsAt(decoder, c.JSON) }); index >= 0 {
			handle, _ := json.Marshal(g.replaceValue(captures[index], token.String())) // a string always encodes
			start += bytes.IndexByte(data[start:], '"')
			out, copied = append(append(out, data[copied:start]...), handle...), int(decoder.InputOffset())
		}
	}
}

// pointsAt reports whether the string just read is the value at the pointer, and not its name.
func pointsAt(decoder *jsontext.Decoder, pointer string) bool {
	depth := decoder.StackDepth()
	if depth != strings.Count(pointer, "/") {
		return false
	}
	kind, read := decoder.StackIndex(depth)
	return (kind != '{' || read%2 == 0) && string(decoder.StackPointer()) == pointer
}

// replaceValue returns a handle for a captured value. If the capture names a parameter of a URL,
// only that parameter is replaced.
func (g *Grant) replaceValue(c abi.Capture, value string) string {
	if address, query, _ := strings.Cut(value, "?"); c.Parameter != "" && hasParameter(query, c.Parameter) {
		hidden := replaceParameter(query, c.Parameter, func(value string) string { return g.seal(c, value) })
		if hidden != query {
			return address + "?" + hidden
		}
	}
	// A URL without its parameter may hold the credential elsewhere.
	return g.seal(c, value)
}

// replaceParameter changes each value of one name in a query or form, and keeps the rest as written.
func replaceParameter(query, name string, change func(value string) string) string {
	pairs := strings.Split(query, "&")
	for i, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		if decoded, _ := url.QueryUnescape(key); decoded == name {
			value, _ = url.QueryUnescape(value) // a value that cannot be decoded is dropped
			pairs[i] = key + "=" + url.QueryEscape(change(value))
		}
	}
	return strings.Join(pairs, "&")
}

// A handle is the captured value and its expiry, encrypted with a secret of the connection. Nothing
// is stored, so any replica can open it. It is bound to the positions that its capture declares.
const (
	handlePrefix = "bh1_"
	expirySize   = 8
)

// handleCipher returns a capture's cipher, and the positions that its handles are bound to. The
// cipher is nil if the capture discards its values.
func (g *Grant) handleCipher(c abi.Capture) (_ cipher.AEAD, positions []byte) {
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
	aead, positions := g.handleCipher(c)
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
	sealed, _ := base64.RawURLEncoding.DecodeString(encoded) // invalid base64 fails to decrypt below
	for _, c := range g.Manifest.Captures {
		aead, positions := g.handleCipher(c)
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

// expandHandles replaces each handle that is in a declared position with its value. A handle
// anywhere else is sent as it is.
func (g *Grant) expandHandles(p *resolvedTarget) error {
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

// sourceSecrets lists the secrets with which the host obtains or verifies a capture's values.
func sourceSecrets(m *abi.Manifest, c abi.Capture) (secrets []string) {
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
