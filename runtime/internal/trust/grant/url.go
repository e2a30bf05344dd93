package grant

import (
	"cmp"
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Resolve turns a request that has a URL into one that has a Target, and returns any other as it is.
// It allows nothing: the result must still pass Request. A refusal is an *abi.Error.
//
// A URL comes from a library that believes it talks to the server itself. So what the library wrote in the place of
// a credential is removed, as are its headers about the transport.
func (g *Grant) Resolve(r abi.Request) (abi.Request, error) {
	if r.URL == "" {
		return r, nil
	}
	if r.Target != (abi.Target{}) {
		return r, denied("a request has a url or an endpoint with its host, path and query, but not both")
	}
	if len(r.URL) > 2*maxTarget {
		return r, errLongTarget
	}
	written := splitURL(r.URL)
	origin, user, err := parseURLOrigin(written.origin)
	if err != nil {
		return r, denied("the request's address %v", err)
	}
	found, err := g.matchURL(origin, written, method(r))
	if err != nil {
		return r, err
	}
	if user && !g.replacesHeader(found.name, "Authorization") {
		return r, denied("only the host may send a user name and password%s", credentialHint(found.name, "Authorization"))
	}
	r.URL, r.Target = "", abi.Target{Endpoint: found.name, Path: found.path, Query: g.ownQuery(found.endpoint, written.query)}
	if found.origin.Subdomains {
		r.Host = origin.Host
	}
	r.Headers = maps.Clone(r.Headers)
	maps.DeleteFunc(r.Headers, func(name, _ string) bool {
		return slices.Contains(transportHeaders, strings.ToLower(name)) || g.replacesHeader(found.name, name)
	})
	return r, nil
}

// transportHeaders are among those that only the host sets. A request means the same without them.
var transportHeaders = []string{
	"accept-charset", "accept-encoding", "connection", "content-length", "expect", "keep-alive", "referer", "te", "transfer-encoding",
}

// splitURL cuts a guest's URL into its parts. The query has no "?", and the fragment is dropped.
func splitURL(text string) writtenURL {
	text, _, _ = strings.Cut(text, "#")
	// A library that appends its path to a masked address puts it after the query's mask.
	written := splitAddress(strings.Replace(strings.Replace(text, "/"+maskedQuery+"/", "/", 1), maskedQuery+"/", "/", 1))
	written.query = strings.TrimPrefix(written.query, "?")
	return written
}

// parseURLOrigin also reports whether the address has a user name or password.
func parseURLOrigin(text string) (origin manifest.Origin, user bool, err error) {
	if parsed, err := url.Parse(text); err == nil && parsed.User != nil {
		parsed.User = nil
		text, user = parsed.String(), true
	}
	if origin, err = manifest.ParseOrigin(text, ""); err == nil && origin.Subdomains {
		_, err = manifest.NormalizeHost("*")
	}
	return origin, user, err
}

// urlMatch is an endpoint under whose address a URL lies.
type urlMatch struct {
	*endpoint
	// path is what follows the endpoint's own path and its credentials' prefixes.
	path string
	// rank orders the matches of one URL. The highest is chosen.
	rank []int
}

// matchURL chooses the endpoint that allows the request and describes it most closely. If none allows it, the closest
// is chosen all the same, so that the refusal says what that one lacks.
func (g *Grant) matchURL(origin manifest.Origin, written writtenURL, method string) (urlMatch, error) {
	var matches []urlMatch
	var onOrigin []*endpoint
	for _, name := range slices.Sorted(maps.Keys(g.endpoints)) {
		e := g.endpoints[name]
		if !e.covers(origin) {
			continue
		}
		onOrigin = append(onOrigin, e)
		if path, found := g.pathWithin(e, written.path); found {
			matches = append(matches, urlMatch{e, path, g.rank(e, written.path, path, method)})
		}
	}
	if len(matches) == 0 {
		return urlMatch{}, g.refuseURL(origin, method, onOrigin)
	}
	best := slices.MaxFunc(matches, func(a, b urlMatch) int { return slices.Compare(a.rank, b.rank) })
	for _, other := range matches {
		if allowed := best.rank[0]+best.rank[1] == 2; allowed && slices.Equal(other.rank, best.rank) && !sendAlike(best.endpoint, other.endpoint) {
			return best, denied(`the address fits both the endpoints %q and %q, which send different requests; tell them apart by "paths" or "methods" in the manifest`, best.name, other.name)
		}
	}
	return best, nil
}

func (e *endpoint) covers(origin manifest.Origin) bool {
	if e.origin.Scheme != origin.Scheme || e.origin.Port != origin.Port {
		return false
	}
	if e.origin.Subdomains {
		return strings.HasSuffix(origin.Host, "."+e.origin.Host)
	}
	return origin.Host == e.origin.Host
}

// rank starts with whether the endpoint allows the path, and the method.
func (g *Grant) rank(e *endpoint, whole, path, method string) []int {
	count := func(holds bool) int {
		if holds {
			return 1
		}
		return 0
	}
	segments, _ := splitPath(escapeInvalid(path)) // Request refuses an invalid one
	listed := 0
	for _, prefix := range e.Paths {
		if hasPathPrefix(segments, prefix) {
			listed = max(listed, strings.Count(strings.TrimSuffix(prefix, "/"), "/"))
		}
	}
	depth := strings.Count(whole, "/") - strings.Count(path, "/") + listed
	forTools := g.Manifest.Tools != nil && g.Manifest.Tools.Endpoint == e.name
	return []int{count(e.allowsPath(segments)), count(slices.Contains(e.Methods, method)), len(e.origin.Host), depth, count(forTools)}
}

// sendAlike reports whether it makes no difference through which of two endpoints a URL goes.
func sendAlike(a, b *endpoint) bool {
	return a.origin == b.origin && slices.EqualFunc(a.credentials, b.credentials, func(x, y abi.Credential) bool {
		x.Endpoint, x.When = y.Endpoint, y.When
		return reflect.DeepEqual(x, y)
	})
}

// shownAddress returns an endpoint's address as the guest knows it, with any masks.
func (g *Grant) shownAddress(e *endpoint) writtenURL {
	shown, _ := g.public[e.Origin.Config].(string)
	return splitURL(cmp.Or(e.Origin.URL, shown))
}

// pathWithin removes the endpoint's own path and its credentials' prefixes from the path of a URL.
//
// A token in the endpoint's address is never compared with what the guest wrote, or a guest could test its guesses.
// The guest writes the address as it was shown, or as a platform's answers have it, with a mask for each token.
func (g *Grant) pathWithin(e *endpoint, path string) (string, bool) {
	rest, found := cutSegments(path, g.shownAddress(e).path)
	if !found {
		rest, found = cutSegments(path, writtenURL{path: e.origin.Path}.withOrdinaryWords(e.origin.Path))
	}
	if !found {
		return "", false
	}
	for _, c := range g.declaredCredentials(e.name) {
		if c.PathPrefix == "" || !conditionHolds(c.When, g.config) {
			continue
		}
		applies := func(path string) bool {
			segments, _ := splitPath(escapeInvalid(path)) // Request refuses an invalid one
			return hasPathPrefix(segments, c.Request)
		}
		if after, found := cutSegments(rest, c.PathPrefix); found && applies(after) {
			rest = after
		} else if applies(rest) && g.credentialValue(c) != "" {
			// The placeholder is somewhere else, and would leave as a part of the path.
			return "", false
		}
	}
	return rest, true
}

// cutSegments removes the whole segments of prefix from the start of a path, however either is percent-encoded.
// In prefix, "{}" stands for any text within a segment.
func cutSegments(path, prefix string) (rest string, found bool) {
	for _, want := range strings.Split(strings.TrimRight(prefix, "/"), "/")[1:] {
		if !strings.HasPrefix(path, "/") {
			return "", false
		}
		segment, _, _ := strings.Cut(path[1:], "/")
		path, segment = path[1+len(segment):], unescapePath(segment)
		before, after, open := strings.Cut(want, "{}")
		middle, starts := strings.CutPrefix(segment, unescapePath(before))
		if !starts || !strings.HasSuffix(middle, unescapePath(after)) || !open && middle != "" {
			return "", false
		}
	}
	return path, true
}

func unescapePath(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// declaredCredentials returns an endpoint's credentials, also those that these settings leave out.
func (g *Grant) declaredCredentials(endpoint string) []abi.Credential {
	return slices.DeleteFunc(slices.Clone(g.Manifest.Credentials), func(c abi.Credential) bool { return c.Endpoint != endpoint })
}

// replacesHeader reports whether a header's value can only be a placeholder. A library sends its token to every
// address, and as Authorization even where the manifest puts it elsewhere.
func (g *Grant) replacesHeader(endpoint, name string) bool {
	return slices.ContainsFunc(g.Manifest.Credentials, func(c abi.Credential) bool {
		header := positionName(c.Header, g.config)
		return header != "" && strings.EqualFold(header, name) || c.Endpoint == endpoint && strings.EqualFold(name, "Authorization")
	})
}

// ownQuery returns a URL's query without what the host adds: the query of the endpoint's address, and credentials.
func (g *Grant) ownQuery(e *endpoint, query string) string {
	if query == guard.Placeholder && e.origin.Query == "" {
		return query // it is a link's mask
	}
	shown, credentials := strings.Split(g.shownAddress(e).query, "&"), g.declaredCredentials(e.name)
	return strings.Join(slices.DeleteFunc(strings.Split(query, "&"), func(pair string) bool {
		if e.origin.Query != "" && (slices.Contains(shown, pair) || unescapePath(strings.TrimSuffix(pair, "=")) == guard.Placeholder) {
			return true
		}
		key, _, _ := strings.Cut(pair, "=")
		return slices.ContainsFunc(credentials, func(c abi.Credential) bool {
			name := positionName(c.Query, g.config)
			return name != "" && strings.EqualFold(name, unescapePath(key))
		})
	}), "&")
}

// refuseURL says why no endpoint covers a URL. It quotes no path or query, which may hold a placeholder or a user's data.
func (g *Grant) refuseURL(origin manifest.Origin, method string, onOrigin []*endpoint) error {
	if len(onOrigin) > 0 {
		e := onOrigin[0]
		start := origin.String() + strings.TrimRight(g.shownAddress(e).path, "/")
		for _, c := range e.credentials {
			start += c.PathPrefix
		}
		start = strings.Replace(start, "{}", "{any placeholder}", 1)
		return denied(`the address is outside the endpoint %q, whose addresses start with %.300s; start it so, or give it an endpoint of its own in the manifest's "endpoints"`, e.name, start)
	}
	origins, _ := resolveOrigins(g.Manifest, g.config) // New has done this without an error
	var others string
	for _, name := range slices.Sorted(maps.Keys(g.Manifest.Endpoints)) {
		declared := g.Manifest.Endpoints[name]
		at, isSet := origins[name]
		switch {
		case isSet && (&endpoint{origin: at}).covers(origin):
			return denied("the manifest declares no endpoint at %s for these settings%s", origin, g.endpointHint(name))
		case declared.Socket != "" || !conditionHolds(declared.When, g.config):
		case !isSet:
			others += "; the endpoint \"" + name + "\" needs the setting \"" + declared.Origin.Config + "\""
		default:
			others += "; the endpoint \"" + name + "\" leads to " + at.String()
		}
	}
	suggested := abi.Endpoint{Origin: abi.Origin{URL: origin.String()}, Methods: []string{method}}
	return denied("the manifest declares no endpoint at %s%.600s%s", origin, others, manifestHint("endpoints", g.unusedEndpointName(), suggested))
}

func (g *Grant) unusedEndpointName() string {
	name := "api"
	for g.Manifest.Endpoints[name].Origin != (abi.Origin{}) {
		name = "other_" + name
	}
	return name
}
