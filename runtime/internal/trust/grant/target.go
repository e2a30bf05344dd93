package grant

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

const maxTarget = 16 << 10

var errLongTarget = denied("a path and query may have %d KiB together", maxTarget>>10)

// resolvedTarget is a guest's target that has passed the manifest's checks.
type resolvedTarget struct {
	*endpoint
	// hostOrigin is the endpoint's origin, with the guest's subdomain filled in.
	hostOrigin  manifest.Origin
	path, query string
	segments    []string
	// extraCredentials apply to this request alone.
	extraCredentials []abi.Credential
}

// resolveTarget checks a target's endpoint, host and path against the manifest.
func (g *Grant) resolveTarget(target abi.Target) (*resolvedTarget, error) {
	target = g.withLinkQuery(target)
	e := g.endpoints[target.Endpoint]
	if e == nil {
		if declared, ok := g.Manifest.Endpoints[target.Endpoint]; ok && conditionHolds(declared.When, g.config) {
			return nil, denied("the endpoint %q needs the setting %q", target.Endpoint, declared.Origin.Config)
		}
		return nil, denied("the manifest declares no endpoint %.80q for these settings%s", target.Endpoint, g.endpointHint(target.Endpoint))
	}
	if len(target.Path)+len(target.Query) > maxTarget {
		return nil, errLongTarget
	}
	p := &resolvedTarget{endpoint: e, path: escapeInvalid(target.Path), query: escapeInvalid(target.Query)}
	var err error
	if p.hostOrigin, err = e.originFor(target.Host); err != nil {
		return nil, err
	}
	if p.segments, err = splitPath(p.path); err != nil {
		return nil, err
	}
	if !e.allowsPath(p.segments) {
		return nil, denied("the endpoint %q does not list the path %.200q%s", e.name, target.Path, e.manifestHint("paths", append(slices.Clone(e.Paths), cmp.Or(p.path, "/"))))
	}
	return p, nil
}

// originFor returns the endpoint's origin for the host that a guest names. Only a wildcard origin
// lets the guest choose.
func (e *endpoint) originFor(host string) (manifest.Origin, error) {
	origin := e.origin
	if host == "" && !origin.Subdomains {
		return origin, nil
	}
	name, err := manifest.NormalizeHost(host)
	allowed := name == origin.Host
	if origin.Subdomains {
		allowed = strings.HasSuffix(name, "."+origin.Host)
	}
	if err != nil || !allowed {
		return origin, denied("the endpoint %q leads to %s, not to %.100q%s", e.name, origin, host, e.hostHint(host))
	}
	origin.Host, origin.Subdomains = name, false
	return origin, nil
}

func (e *endpoint) allowsPath(segments []string) bool {
	return len(e.Paths) == 0 || slices.ContainsFunc(e.Paths, func(prefix string) bool { return hasPathPrefix(segments, prefix) })
}

// hasPathPrefix reports whether a path starts with the whole segments of prefix.
func hasPathPrefix(segments []string, prefix string) bool {
	want, err := splitPath(strings.TrimSuffix(prefix, "/"))
	return err == nil && len(segments) >= len(want) && slices.Equal(segments[:len(want)], want)
}

// splitPath returns a path's decoded segments. Servers differ in how they resolve dot segments and
// doubled slashes, so both are refused. However a server reads an accepted path, it stays under its
// prefix.
func splitPath(path string) ([]string, error) {
	if path == "" {
		return nil, nil
	}
	if path[0] != '/' || strings.Contains(path, "//") || strings.Contains(path, "?") {
		return nil, denied(`a path must start with "/", and hold no "//" or "?"`)
	}
	segments := strings.Split(path[1:], "/")
	for i, segment := range segments {
		decoded, err := url.PathUnescape(segment)
		if err != nil || strings.ContainsFunc(decoded, unicode.IsControl) || hasDotSegment(decoded) {
			return nil, denied("a path must be percent-encoded, and hold no dot segment or control character")
		}
		segments[i] = decoded
	}
	return segments, nil
}

var decodedAgain = strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", "/", `\`, "/")

// hasDotSegment also finds a "." or ".." that a server would see after decoding twice, taking a
// backslash for a slash, or removing ";parameters".
func hasDotSegment(segment string) bool {
	for piece := range strings.SplitSeq(decodedAgain.Replace(strings.ToLower(segment)), "/") {
		if name, _, _ := strings.Cut(piece, ";"); name == "." || name == ".." {
			return true
		}
	}
	return false
}

// escapeInvalid percent-encodes the bytes that are not valid in a URL. It keeps the guest's own
// encoding of the rest, since a server may treat "," and "%2C" differently.
func escapeInvalid(text string) string { return escapeBytes(text, "\"#<>\\^`{|}") }

// escapeBytes percent-encodes the listed bytes, and all that are not visible ASCII.
func escapeBytes(text, listed string) string {
	var out strings.Builder
	for _, b := range []byte(text) {
		if b <= ' ' || b >= 0x7f || strings.IndexByte(listed, b) >= 0 {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// url joins the endpoint's own path and query with the target's.
func (p *resolvedTarget) url(prefix string) (*url.URL, error) {
	path := p.hostOrigin.Path
	if rest := prefix + p.path; rest != "" {
		path = strings.TrimRight(path, "/") + rest
	}
	decoded, err := url.PathUnescape(path)
	if err != nil {
		return nil, denied("the path of the endpoint %q is not percent-encoded", p.name)
	}
	query := joinQuery(escapeInvalid(p.hostOrigin.Query), p.query)
	return &url.URL{Scheme: p.hostOrigin.Scheme, Host: p.hostOrigin.Authority(), Path: decoded, RawPath: path, RawQuery: query}, nil
}

func joinQuery(a, b string) string {
	if a == "" || b == "" {
		return a + b
	}
	return a + "&" + b
}

// Redirect returns the request that follows a redirect of a GET or HEAD. The new address must be
// within a declared endpoint. The request gets no credentials, and no header but User-Agent.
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
		if e.allowsRedirect(origin, from.Method) {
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

func (e *endpoint) allowsRedirect(target manifest.Origin, method string) bool {
	at, err := e.originFor(target.Host)
	if err != nil || at.String() != target.String() || !slices.Contains(e.Methods, method) {
		return false
	}
	rest, found := strings.CutPrefix(target.Path, strings.TrimRight(at.Path, "/"))
	segments, err := splitPath(rest)
	return found && err == nil && e.allowsPath(segments)
}

// manifestHint returns the end of a refusal's message: the manifest line that would allow the request.
func manifestHint(section, key string, value any) string {
	encoded, _ := json.Marshal(value) // It holds only text.
	return fmt.Sprintf("; to allow it, write in the manifest's %s: %q: %.600s", section, key, encoded)
}

func (e *endpoint) manifestHint(key string, value any) string {
	return manifestHint("endpoints."+e.name, key, value)
}

func (e *endpoint) methodHint(method string) string {
	if e.Socket != "" {
		return "; it is a socket, so declare another endpoint with \"methods\""
	}
	return e.manifestHint("methods", append(slices.Clone(e.Methods), method))
}

func (e *endpoint) hostHint(host string) string {
	return e.manifestHint("origin", abi.Origin{URL: e.origin.Scheme + "://" + host}) + ", or give that origin an endpoint of its own"
}

func (g *Grant) endpointHint(name string) string {
	if declared, ok := g.Manifest.Endpoints[name]; ok {
		when, _ := json.Marshal(declared.When) // It came from a manifest.
		return fmt.Sprintf(`; the manifest's endpoints.%s has "when": %s`, name, when)
	}
	text := manifestHint("endpoints", fmt.Sprintf("%.80s", name), abi.Endpoint{Origin: abi.Origin{URL: "https://…"}, Methods: []string{"GET", "POST"}})
	if names := slices.Sorted(maps.Keys(g.Manifest.Endpoints)); len(names) > 0 {
		text += ", or use one of: " + strings.Join(names, ", ")
	}
	return text
}
