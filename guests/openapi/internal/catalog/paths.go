package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/wire"
)

const maxPath = 1024

// template returns an operation's path below the base URL, percent-encoded.
func (r *reader) template(e *entry) (string, error) {
	prefix, err := r.serverPrefix(e)
	if err != nil {
		return "", err
	}
	path := prefix + e.path
	if !strings.HasPrefix(e.path, "/") || strings.ContainsAny(path, "?#") || strings.Contains(path, "//") || len(path) > maxPath {
		return "", fmt.Errorf(`its path must start with "/", hold no "?", "#" or "//", and have at most %d bytes`, maxPath)
	}
	var template strings.Builder
	for _, segment := range wire.Segments(path) {
		template.WriteByte('/')
		if strings.ContainsAny(strings.Join(segment.Literals, ""), "{}") || wire.Traverses(wire.Fold(strings.Join(segment.Literals, "x"))) {
			return "", errors.New("its path has an unmatched brace, a dot segment, or a character that paths cannot hold")
		}
		for i, literal := range segment.Literals {
			if i > 0 {
				name := segment.Variables[i-1]
				if name == "" || strings.Contains(name, "{") {
					return "", errors.New("its path has a variable with no proper name")
				}
				template.WriteString("{" + name + "}")
			}
			template.WriteString(encodeLiteral(literal))
		}
	}
	return template.String(), nil
}

// encodeLiteral keeps the author's own encoding, and adds what is missing.
func encodeLiteral(literal string) string {
	_, err := url.PathUnescape(literal)
	var out strings.Builder
	for _, b := range []byte(literal) {
		if b <= ' ' || b > '~' || strings.IndexByte("\"<>^`|[]", b) >= 0 || b == '%' && err != nil {
			fmt.Fprintf(&out, "%%%02X", b)
		} else {
			out.WriteByte(b)
		}
	}
	return out.String()
}

// serverPrefix returns the path that the document's servers add between the base URL and an operation's path. The
// operator chooses the host, so a server counts only if it is under the base URL.
func (r *reader) serverPrefix(e *entry) (string, error) {
	general := r.serverURLs(r.document.Get("servers"))
	servers := r.serverURLs(cmp.Or(e.operation.Get("servers"), e.item.Get("servers")))
	own := len(servers) > 0 && (len(general) == 0 || servers[0].String() != general[0].String())
	if !own {
		servers = general
	}
	prefix, found := "", false
	for _, server := range servers {
		if rest, ok := Below(r.options.BaseURL, server); ok && (!found || strings.Trim(rest, "/") == "") {
			prefix, found = strings.TrimRight(rest, "/"), true
		}
	}
	if own && !found {
		return "", fmt.Errorf("it has a server of its own, %.200s, which is not under the base URL", servers[0].Redacted())
	}
	return prefix, nil
}

func (r *reader) serverURLs(servers *tree.Node) []*url.URL {
	const maxServers = 32
	var addresses []*url.URL
	for _, server := range servers.Items()[:min(len(servers.Items()), maxServers)] {
		text := server.Value.Get("url").Text()
		for _, variable := range server.Value.Get("variables").Members() {
			if value := variable.Value.Get("default").Text(); len(text)+len(value) <= maxPath {
				text = strings.ReplaceAll(text, "{"+variable.Key+"}", value)
			}
		}
		if address, err := r.options.BaseURL.Parse(text); err == nil && !strings.Contains(text, "{") {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// Below returns the percent-encoded path of an address after that of base, if it lies under base.
func Below(base, address *url.URL) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(address.EscapedPath(), strings.TrimRight(base.EscapedPath(), "/"))
	return rest, ok && (rest == "" || rest[0] == '/') && origin(base) == origin(address)
}

func origin(address *url.URL) string {
	port := "80"
	if address.Scheme == "https" {
		port = "443"
	}
	return address.Scheme + " " + strings.ToLower(address.Hostname()) + " " + cmp.Or(address.Port(), port)
}

// pathTree is a tree of the document's paths, by segment. It finds the paths that
// overlap without comparing each with every other.
type pathTree struct {
	segment wire.Segment
	// template is the path that ends here, if any.
	template          string
	literal, variable map[string]*pathTree
}

// pathSegments drops a final slash, as many routers do.
func pathSegments(template string) []wire.Segment {
	if template == "/" {
		return nil
	}
	return wire.Segments(strings.TrimSuffix(template, "/"))
}

// shape returns a segment without the names of its variables.
func shape(segment wire.Segment) string { return wire.Fold(strings.Join(segment.Literals, "{}")) }

func (r *pathTree) add(template string) {
	for _, segment := range pathSegments(template) {
		children := &r.literal
		if len(segment.Variables) > 0 {
			children = &r.variable
		}
		if *children == nil {
			*children = map[string]*pathTree{}
		}
		key := shape(segment)
		if (*children)[key] == nil {
			(*children)[key] = &pathTree{segment: segment}
		}
		r = (*children)[key]
	}
	r.template = template
}

// shadowing returns the paths that a server's router could choose instead of this template, for some values of its
// variables.
func (r *pathTree) shadowing(template string) []string {
	var found []string
	r.collect(pathSegments(template), false, &found)
	slices.Sort(found)
	return found
}

func (r *pathTree) collect(rest []wire.Segment, preferred bool, found *[]string) {
	if len(rest) == 0 {
		if preferred && r.template != "" {
			*found = append(*found, r.template)
		}
		return
	}
	segment, own := rest[0], shape(rest[0])
	if len(segment.Variables) == 0 {
		if child := r.literal[own]; child != nil {
			child.collect(rest[1:], preferred, found)
		}
		for _, child := range r.variable {
			if child.segment.Matches(own) {
				child.collect(rest[1:], preferred, found)
			}
		}
		return
	}
	for text, child := range r.literal {
		if segment.Matches(text) {
			child.collect(rest[1:], true, found)
		}
	}
	for other, child := range r.variable {
		// "{name}.json" is more specific than "{name}".
		child.collect(rest[1:], preferred || other != own && literalLength(child.segment) >= literalLength(segment), found)
	}
}

func literalLength(segment wire.Segment) int { return len(strings.Join(segment.Literals, "")) }
