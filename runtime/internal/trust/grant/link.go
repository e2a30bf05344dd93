package grant

import (
	"regexp"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// A link is a setting of a tools connector that is no origin, but a path with a token in its query, such as where a
// system's document is. The guest gets a mask for the query, and the host swaps it back in requests for that path.

const maskedQuery = "?" + guard.Placeholder

var linkPattern = regexp.MustCompile(`^[^\s?]+\?\S+=\S+$`)

// linkIn returns the parts of a setting, if it is a link.
func linkIn(m *abi.Manifest, name string, value any) (path, query string, isLink bool) {
	text, _ := value.(string)
	if text = strings.TrimSpace(text); m.Tools == nil || len(text) > maxTarget || !linkPattern.MatchString(text) || IsAddress(m, name) {
		return "", "", false
	}
	path, query, _ = strings.Cut(text, "?")
	return path, query, len(writtenURL{query: query}.tokens()) > 0
}

// IsMaskedLink reports whether a setting's value is a link without its query.
func IsMaskedLink(value any) bool {
	text, _ := value.(string)
	return strings.HasSuffix(text, maskedQuery)
}

// withLinkQuery returns the target with a link's query in place of its mask.
func (g *Grant) withLinkQuery(target abi.Target) abi.Target {
	if target.Query != guard.Placeholder || g.Manifest.Tools == nil || target.Endpoint != g.Manifest.Tools.Endpoint || len(target.Path) < 2 {
		return target
	}
	for name, value := range g.config {
		shown, _ := g.public[name].(string)
		if _, query, isLink := linkIn(g.Manifest, name, value); isLink && strings.HasSuffix("/"+shown, target.Path+maskedQuery) {
			target.Query, _, _ = strings.Cut(query, "#")
		}
	}
	return target
}
