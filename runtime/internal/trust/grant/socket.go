package grant

import (
	"bytes"
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Socket is a socket that the manifest allows.
type Socket struct {
	Kind   abi.SocketKind
	Origin manifest.Origin
	// Handshake is the opening request of a WebSocket, with its credentials.
	Handshake *http.Request

	grant       *Grant
	credentials []abi.Credential
}

// Socket checks a socket.open effect. transport is used to fetch OAuth tokens. A refusal is an *abi.Error.
func (g *Grant) Socket(ctx context.Context, target abi.Target, transport http.RoundTripper) (*Socket, error) {
	p, err := g.resolveTarget(target)
	if err != nil {
		return nil, err
	}
	socket := &Socket{Kind: p.Socket, Origin: p.hostOrigin, grant: g, credentials: p.credentials}
	switch p.Socket {
	case abi.Lines:
		return socket, nil
	case abi.WebSocket:
		socket.Handshake, err = g.addCredentials(ctx, p, http.MethodGet, http.Header{"User-Agent": {"Bulkhead"}}, nil, transport)
		return socket, err
	}
	return nil, denied(`the endpoint %q is not a socket%s, in place of "methods"`, p.name, p.manifestHint("socket", abi.WebSocket))
}

// Encode returns the bytes to send for a socket.write effect, with any credential added: one
// WebSocket frame, or whole lines.
func (s *Socket) Encode(write abi.SocketWrite) ([]byte, error) {
	if write.Line != "" {
		return s.credentialLine(write.Line)
	}
	if s.Kind == abi.Lines {
		return frameLine(write.Data)
	}
	if write.Binary {
		return write.Data, nil
	}
	if !utf8.Valid(write.Data) {
		return nil, denied("a text frame must be UTF-8")
	}
	var object map[string]any
	var fields []abi.Credential
	for _, c := range s.credentials {
		if c.Frame == nil {
			continue
		}
		if object == nil {
			object, _ = DecodeObject(write.Data) // a frame that is not a JSON object matches no credential
		}
		if object != nil && matchesFrame(object, c.Frame) {
			fields = append(fields, c)
		}
	}
	if len(fields) == 0 {
		return write.Data, nil
	}
	return s.grant.withCredentialFields(object, fields)
}

func frameLine(line []byte) ([]byte, error) {
	if bytes.ContainsAny(line, "\r\n\x00") {
		return nil, denied("a line must not hold CR, LF or NUL")
	}
	return slices.Concat(line, []byte("\r\n")), nil
}

func (s *Socket) credentialLine(name string) ([]byte, error) {
	index := slices.IndexFunc(s.credentials, func(c abi.Credential) bool { return c.Line == name })
	if index < 0 {
		return nil, denied("this endpoint has no credential line %.80q, or its secret is not set", name)
	}
	c := s.credentials[index]
	values := []string{s.grant.credentialValue(c)}
	if c.SASLPlain != "" {
		values = saslPlain(s.grant.setting(c.SASLPlain), values[0])
	}
	var lines []byte
	for _, value := range values {
		line, err := frameLine([]byte(applyFormat(c.Format, value)))
		if err != nil {
			return nil, err
		}
		lines = append(lines, line...)
	}
	return lines, nil
}

// saslPlain encodes a SASL PLAIN response in IRC's chunks. A short chunk marks the end, so "+"
// follows a last chunk that is full.
func saslPlain(account, password string) []string {
	const pieceSize = 400
	rest := base64.StdEncoding.EncodeToString([]byte(account + "\x00" + account + "\x00" + password))
	var pieces []string
	for len(rest) >= pieceSize {
		pieces, rest = append(pieces, rest[:pieceSize]), rest[pieceSize:]
	}
	if rest == "" {
		rest = "+"
	}
	return append(pieces, rest)
}
