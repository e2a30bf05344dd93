package grant

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

const maxHeaderBytes = 32 << 10

// Request returns the request to send, with its credentials in place. The
// caller has turned any file or form into r.Body. who is set for an operation's
// own request, and way leads to a token URL. A refusal is an *abi.Error.
func (g *Grant) Request(ctx context.Context, r abi.Request, who *Identity, way http.RoundTripper) (*http.Request, error) {
	p, err := g.locate(r.Target)
	if err != nil {
		return nil, err
	}
	if !slices.Contains(p.Methods, method(r)) {
		return nil, denied("the endpoint %q does not list the method %.20q%s", p.name, method(r), p.adviseMethod(method(r)))
	}
	header, err := p.guestHeader(r.Headers)
	if err != nil {
		return nil, err
	}
	if who != nil {
		who.state(header)
		if secret := g.Manifest.Tools.Sign; g.secrets[secret] != "" {
			p.extra = []abi.Credential{{Secret: secret, Sign: &identitySignature}}
		}
	}
	return g.authorize(ctx, p, method(r), header, r.Body, way)
}

func method(r abi.Request) string { return strings.ToUpper(cmp.Or(r.Method, http.MethodGet)) }

func (p *place) guestHeader(given map[string]string) (http.Header, error) {
	header, size := http.Header{"User-Agent": {"Bulkhead"}}, 0
	for name, value := range given {
		reserved := slices.ContainsFunc(p.credentials, func(c abi.Credential) bool { return strings.EqualFold(c.Header, name) })
		switch size += len(name) + len(value); {
		case size > maxHeaderBytes:
			return nil, denied("headers may have %d KiB together", maxHeaderBytes>>10)
		case !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value):
			return nil, denied("the header %.80q holds a character that headers cannot", name)
		case reserved || manifest.ForbiddenHeader(name):
			return nil, denied(`only the host may set the header %q; a secret gets into a header by an entry in the manifest's "credentials"`, name)
		}
		header.Set(name, value)
	}
	return header, nil
}

// authorize puts in each credential that applies. Signatures come last, as they cover the rest.
func (g *Grant) authorize(ctx context.Context, p *place, method string, header http.Header, body []byte, way http.RoundTripper) (*http.Request, error) {
	if err := g.spend(p); err != nil {
		return nil, err
	}
	var prefix, query string
	var fields, signatures []abi.Credential
	for _, c := range slices.Concat(p.credentials, p.extra) {
		if !within(p.segments, c.Request) || c.Frame != nil {
			continue
		}
		switch {
		case c.OAuth != nil:
			token, err := g.accessToken(ctx, c, way)
			if err != nil {
				return nil, err
			}
			header.Set(c.Header, fill(c.Format, token))
		case c.Header != "":
			header.Set(c.Header, fill(c.Format, g.value(c)))
		case c.PathPrefix != "":
			prefix += fill(c.PathPrefix, url.PathEscape(g.value(c)))
		case c.Query != "":
			if hasParameter(p.query, c.Query) {
				return nil, denied("only the host may set the query parameter %q", c.Query)
			}
			query = joinQuery(query, url.Values{c.Query: {fill(c.Format, g.value(c))}}.Encode())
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
		if body, err = g.withFields(object, fields); err != nil {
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
		if err := verify.Sign(*c.Sign, g.value(c), signed, time.Now()); err != nil {
			return nil, denied("the request cannot be signed: %v", err)
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, address.String(), bytes.NewReader(body))
	if err != nil {
		return nil, denied("the address is not a valid URL") // err would quote it
	}
	request.Header = header
	return request, nil
}

func fill(format, value string) string { return strings.Replace(cmp.Or(format, "{}"), "{}", value, 1) }

func hasParameter(query, name string) bool {
	for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
		key, _, _ := strings.Cut(pair, "=")
		if key, err := url.QueryUnescape(key); err != nil || strings.EqualFold(key, name) {
			return true
		}
	}
	return false
}

// Redirect returns the request that follows a redirect of a GET or HEAD. It
// must lead into a declared endpoint, and carries nothing of the first request.
func (g *Grant) Redirect(from *http.Request, location string) (*http.Request, error) {
	address, err := from.URL.Parse(location)
	if err != nil || address.User != nil {
		return nil, denied("the server redirected to an address that is not valid")
	}
	if g.Guard.Contains([]byte(address.String())) {
		return nil, denied("the server redirected to an address that holds a credential")
	}
	origin, err := manifest.ParseOrigin(address.String(), "")
	if err != nil || origin.Subdomains {
		return nil, denied("the server redirected to an address that is not valid")
	}
	for _, e := range g.endpoints {
		if e.covers(origin, from.Method) {
			request, err := http.NewRequestWithContext(from.Context(), from.Method, address.String(), nil)
			if err != nil {
				break
			}
			request.Header.Set("User-Agent", from.UserAgent())
			return request, nil
		}
	}
	// The address is not quoted: a host name can carry a secret in another letter case.
	return nil, denied("the server redirected to an address outside the connector's endpoints")
}

func (e *endpoint) covers(target manifest.Origin, method string) bool {
	at, err := e.pick(target.Host)
	if err != nil || at.String() != target.String() || !slices.Contains(e.Methods, method) {
		return false
	}
	rest, found := strings.CutPrefix(target.Path, strings.TrimRight(at.Path, "/"))
	segments, err := splitPath(rest)
	return found && err == nil && e.allowsPath(segments)
}
