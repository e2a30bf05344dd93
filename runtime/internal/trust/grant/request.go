package grant

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

const maxHeaderBytes = 32 << 10

// Request checks a guest's request against the manifest, and returns it ready to send, with its
// credentials added. The caller must have encoded any file or form into r.Body. identity is set
// only for an operation's own request. transport is used to fetch OAuth tokens. A refusal is an
// *abi.Error.
func (g *Grant) Request(ctx context.Context, r abi.Request, identity *Identity, transport http.RoundTripper) (*http.Request, error) {
	p, err := g.resolveTarget(r.Target)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(p.Methods, method(r)) {
		return nil, denied("the endpoint %q does not list the method %.20q%s", p.name, method(r), p.methodHint(method(r)))
	}
	header, err := p.guestHeader(r.Headers)
	if err != nil {
		return nil, err
	}
	if identity != nil {
		identity.setHeaders(header)
		if secret := g.Manifest.Tools.Sign; g.secrets[secret] != "" {
			p.extraCredentials = []abi.Credential{{Secret: secret, Sign: &identitySignature}}
		}
	}
	return g.addCredentials(ctx, p, method(r), header, r.Body, transport)
}

func method(r abi.Request) string { return strings.ToUpper(cmp.Or(r.Method, http.MethodGet)) }

// guestHeader returns the guest's headers, and refuses those that only the host may set.
func (p *resolvedTarget) guestHeader(given map[string]string) (http.Header, error) {
	header, size := http.Header{"User-Agent": {"Bulkhead"}}, 0
	for name, value := range given {
		reserved := slices.ContainsFunc(p.credentials, func(c abi.Credential) bool { return strings.EqualFold(c.Header, name) })
		switch size += len(name) + len(value); {
		case size > maxHeaderBytes:
			return nil, denied("headers may have %d KiB together", maxHeaderBytes>>10)
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, denied("the header %.80q holds a character that headers cannot", name)
		case reserved || manifest.ForbiddenHeader(name):
			return nil, denied("only the host may set the header %q%s", name, p.headerHint(name))
		}
		header.Set(name, value)
	}
	return header, nil
}

// headerHint says what to do in place of setting a header that only the host may set.
func (e *endpoint) headerHint(name string) string {
	switch {
	case manifest.CredentialHeader(name):
		return credentialHint(e.name, name)
	case strings.HasSuffix(strings.ToLower(name), "range"):
		return "; ask for the whole body, since the host cannot find a secret in a part of one"
	case strings.EqualFold(name, "Upgrade"):
		return `; for a WebSocket, declare an endpoint with "socket": "websocket" in the manifest, and open it with socket.open (in Go, Call.OpenSocket)`
	}
	return "; leave it out"
}

func credentialHint(endpoint, header string) string {
	return fmt.Sprintf(`; a secret gets into a header by an entry in the manifest's "credentials", such as {"secret": "token", "endpoint": %q, "header": %q}`, endpoint, header)
}

// addCredentials builds the request with every credential that applies to it. Signatures are added
// last, since they cover the rest.
func (g *Grant) addCredentials(ctx context.Context, p *resolvedTarget, method string, header http.Header, body []byte, transport http.RoundTripper) (*http.Request, error) {
	if err := g.expandHandles(p); err != nil {
		return nil, err
	}
	var prefix, query string
	var fields, signatures []abi.Credential
	for _, c := range slices.Concat(p.credentials, p.extraCredentials) {
		if !hasPathPrefix(p.segments, c.Request) || c.Frame != nil {
			continue
		}
		switch {
		case c.OAuth != nil:
			token, err := g.accessToken(ctx, c, transport)
			if err != nil {
				return nil, err
			}
			header.Set(c.Header, applyFormat(c.Format, token))
		case c.Header != "":
			header.Set(c.Header, applyFormat(c.Format, g.credentialValue(c)))
		case c.PathPrefix != "":
			prefix += applyFormat(c.PathPrefix, url.PathEscape(g.credentialValue(c)))
		case c.Query != "":
			if hasParameter(p.query, c.Query) {
				return nil, denied("only the host may set the query parameter %q", c.Query)
			}
			query = joinQuery(query, url.Values{c.Query: {applyFormat(c.Format, g.credentialValue(c))}}.Encode())
		case c.JSON != "":
			fields = append(fields, c)
		case c.Sign != nil:
			signatures = append(signatures, c)
		}
	}
	if len(fields) > 0 {
		// Many servers let a query parameter override the field of the same name.
		object, err := DecodeObject(body)
		if err != nil || p.query != "" {
			return nil, denied("a request that gets a credential in its body must be a JSON object, with no query")
		}
		if body, err = g.withCredentialFields(object, fields); err != nil {
			return nil, err
		}
		header.Set("Content-Type", "application/json")
	}
	address, err := p.url(prefix)
	if err != nil {
		return nil, err
	}
	address.RawQuery = joinQuery(address.RawQuery, query)
	for _, c := range signatures {
		signed := verify.Request{Method: method, Path: cmp.Or(address.EscapedPath(), "/"), Query: address.RawQuery, Header: header, Body: body}
		if err := verify.Sign(*c.Sign, g.credentialValue(c), signed, time.Now()); err != nil {
			return nil, denied("the request cannot be signed: %v", err)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, denied("the address is not a valid URL") // err would quote the URL, which may hold a credential
	}
	request.Header = header
	return request, nil
}

// credentialValue returns the text that a credential puts on the wire.
func (g *Grant) credentialValue(credential abi.Credential) string {
	if credential.Host == abi.HookURL {
		return g.hookURL
	}
	secret := g.secrets[credential.Secret]
	if credential.Basic != "" && secret != "" {
		return base64.StdEncoding.EncodeToString([]byte(g.setting(credential.Basic) + ":" + secret))
	}
	return secret
}

func applyFormat(format, value string) string {
	return strings.Replace(cmp.Or(format, "{}"), "{}", value, 1)
}

// hasParameter reports whether any server could read the query as having the parameter.
func hasParameter(query, name string) bool {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		key, _, _ := strings.Cut(pair, "=")
		if key, err := url.QueryUnescape(key); err != nil || strings.EqualFold(key, name) {
			return true
		}
	}
	return false
}

// withCredentialFields sets each credential's field in a JSON object. It encodes the object again,
// so that the server reads exactly what was checked here, with no duplicate keys.
func (g *Grant) withCredentialFields(object map[string]any, credentials []abi.Credential) ([]byte, error) {
	for _, c := range credentials {
		keys := slices.Collect(jsontext.Pointer(c.JSON).Tokens())
		parent := object
		for i, key := range keys {
			dropOtherCases(parent, key)
			if i == len(keys)-1 {
				parent[key] = applyFormat(c.Format, g.credentialValue(c))
				break
			}
			if parent[key] == nil {
				parent[key] = map[string]any{}
			}
			child, ok := parent[key].(map[string]any)
			if !ok {
				return nil, denied("%q must be an object, since the host puts a credential at %s", key, c.JSON)
			}
			parent = child
		}
	}
	return json.Marshal(object)
}
