package wire

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// Segment is one segment of a path template. Literals and variables alternate, starting and ending with a literal,
// which may be empty.
type Segment struct {
	Literals  []string
	Variables []string
}

// Segments splits a template that starts with "/". An unmatched brace stays in a literal.
func Segments(template string) []Segment {
	var segments []Segment
	for text := range strings.SplitSeq(template[1:], "/") {
		var segment Segment
		for {
			literal, rest, _ := strings.Cut(text, "{")
			name, rest, closed := strings.Cut(rest, "}")
			if !closed {
				break
			}
			segment.Literals, segment.Variables = append(segment.Literals, literal), append(segment.Variables, name)
			text = rest
		}
		segment.Literals = append(segment.Literals, text)
		segments = append(segments, segment)
	}
	return segments
}

// Fold returns a piece of a path as the most lenient router would compare it.
func Fold(encoded string) string {
	if decoded, err := url.PathUnescape(encoded); err == nil {
		encoded = decoded
	}
	return strings.ToLower(encoded)
}

// Matches reports whether some values of the variables would produce text, which has been through Fold.
func (s Segment) Matches(text string) bool {
	text, ok := strings.CutPrefix(text, Fold(s.Literals[0]))
	last := len(s.Literals) - 1
	if !ok || last == 0 {
		return ok && text == ""
	}
	for _, literal := range s.Literals[1:last] {
		if _, text, ok = strings.Cut(text, Fold(literal)); !ok {
			return false
		}
	}
	return strings.HasSuffix(text, Fold(s.Literals[last]))
}

// path fills in the template. It refuses values that match a shadowing path, even on a server that decodes twice
// or drops what follows ";".
func (b *Binding) path(values *tree.Node) (string, error) {
	var path strings.Builder
	var plain, lenient []string
	for _, segment := range Segments(b.Path) {
		text, err := b.segment(segment, values)
		if err != nil {
			return "", err
		}
		path.WriteString("/" + text)
		if text != "" {
			name, _, _ := strings.Cut(Fold(Fold(text)), ";")
			plain, lenient = append(plain, Fold(text)), append(lenient, strings.TrimSpace(name))
		}
	}
	for _, other := range b.Shadowing {
		segments := Segments(strings.TrimSuffix(other, "/"))
		if slices.EqualFunc(segments, plain, Segment.Matches) || slices.EqualFunc(segments, lenient, Segment.Matches) {
			return "", fmt.Errorf("these path values spell %s, which is another operation", other)
		}
	}
	return path.String(), nil
}

func (b *Binding) segment(segment Segment, values *tree.Node) (string, error) {
	text := segment.Literals[0]
	var p Parameter
	for i, name := range segment.Variables {
		at := slices.IndexFunc(b.Parameters, func(p Parameter) bool { return p.In == "path" && p.Name == name })
		if at < 0 {
			return "", fmt.Errorf("the path parameter %q is not declared", name)
		}
		p = b.Parameters[at]
		value, err := p.pathValue(values.Get(name))
		if err != nil {
			return "", err
		}
		for _, other := range segment.Variables {
			if p.Style == Matrix && p.Explode && other != name && values.Get(name).Get(other) != nil {
				return "", p.refuse("cannot have the key %.80q, which would be read as another parameter", other)
			}
		}
		// In "{name}.{format}", routers differ on which dot ends the name.
		for _, between := range segment.Literals[max(i, 1):min(i+2, len(segment.Variables))] {
			if between != "" && strings.Contains(Fold(value), Fold(between)) {
				return "", p.refuse("cannot hold %q, which separates it from the next value", between)
			}
		}
		text += value + segment.Literals[i+1]
	}
	if len(segment.Variables) > 0 && (Traverses(Fold(text)) || strings.HasPrefix(text, "%3B")) {
		return "", p.refuse(`cannot be "." or "..", start with ";", or hold a slash, backslash or control character`)
	}
	return text, nil
}

var decodedAgain = strings.NewReplacer("%2e", ".", "%2f", "/", "%5c", `\`)

// Traverses reports whether a folded segment could lead to another path. Many
// servers decode before they route, some twice, and some drop what follows ";".
func Traverses(segment string) bool {
	segment = decodedAgain.Replace(segment)
	name, _, _ := strings.Cut(segment, ";")
	return name == "." || name == ".." || strings.ContainsAny(segment, `/\`) || strings.ContainsFunc(segment, unicode.IsControl)
}

func (p Parameter) pathValue(value *tree.Node) (text string, err error) {
	if value.Kind() == tree.String && strings.TrimSpace(value.Text()) == "" {
		return "", p.refuse("cannot be empty")
	}
	switch name := ";" + escape(p.Name) + "="; {
	case p.Style == Label && p.Explode:
		text, err = p.join(value, ".", "=", escape)
		return "." + text, err
	case p.Style == Label:
		text, err = p.simple(value, escape)
		return "." + text, err
	case p.Style == Matrix && p.Explode && value.Kind() == tree.Object:
		text, err = p.join(value, ";", "=", escape)
		return ";" + text, err
	case p.Style == Matrix && p.Explode:
		text, err = p.join(value, ";", "=", escape)
		return name + strings.ReplaceAll(text, ";", name), err
	case p.Style == Matrix:
		text, err = p.simple(value, escape)
		return name + text, err
	}
	return p.simple(value, escape)
}
