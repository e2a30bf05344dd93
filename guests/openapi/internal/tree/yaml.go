package tree

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"
)

// maxExpansion limits what aliases add to a document, roughly in bytes of JSON. An alias shares its node, but a
// walk visits that node once for each alias.
const maxExpansion = 64 << 20

func parseYAML(data []byte) (*Node, error) {
	if at := versionDirective.FindSubmatchIndex(data); at != nil {
		data = slices.Concat(data[:at[2]], data[at[3]:])
	}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && root == nil:
			return nil, errors.New("it holds only comments")
		case errors.Is(err, io.EOF):
			reader := yamlReader{anchors: map[*yaml.Node]anchored{}}
			return reader.value(root, 0)
		case err != nil:
			return nil, explain(err, data)
		case len(document.Content) == 0 || document.Content[0].Tag == "!!null": // a stray "---"
		case root != nil:
			return nil, fmt.Errorf("line %d: the file holds more than one document; keep only the API's", document.Line)
		default:
			root = document.Content[0]
		}
	}
}

// versionDirective matches a "%YAML 1.2" line. The library reads YAML 1.2, but rejects that directive.
var versionDirective = regexp.MustCompile(`^(?:\s*#.*\n)*\s*(%YAML[ \t]+1\.2)`)

// explain adds the likely cause to a syntax error, if it is white space that an editor would not show.
func explain(err error, data []byte) error {
	failure, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return err
	}
	number := 0
	for line := range bytes.Lines(data) {
		if number++; number < failure.Mark.Line-1 {
			continue
		}
		switch {
		case number > failure.Mark.Line+1:
			return err
		case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
			return fmt.Errorf("%w; line %d is indented with a tab, and YAML needs spaces", err, number)
		case bytes.ContainsRune(line, '\u00A0'):
			return fmt.Errorf("%w; line %d has a no-break space, which should be an ordinary one", err, number)
		}
	}
	return err
}

type yamlReader struct {
	anchors map[*yaml.Node]anchored
	// size is the size of all values so far, and expansion is the part that came from aliases.
	size, expansion int
	deepest         int
}

type anchored struct {
	node         *Node
	size, height int
}

func (r *yamlReader) value(from *yaml.Node, depth int) (node *Node, err error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("line %d: %w", from.Line, errTooDeep)
	}
	size, deepest := r.size, r.deepest
	r.size += len(from.Value) + 8
	r.deepest = depth
	switch from.Kind {
	case yaml.AliasNode:
		node, err = r.alias(from, depth)
	case yaml.MappingNode:
		node, err = r.mapping(from, depth)
	case yaml.SequenceNode:
		node = &Node{kind: Array, members: make([]Member, len(from.Content))}
		for i := 0; i < len(from.Content) && err == nil; i++ {
			node.members[i].Value, err = r.value(from.Content[i], depth+1)
		}
	default:
		node = scalar(from)
	}
	if from.Anchor != "" {
		r.anchors[from] = anchored{node, r.size - size, r.deepest - depth}
	}
	r.deepest = max(r.deepest, deepest)
	from.Content = nil // the library's nodes are large, so let them go early
	return node, err
}

func (r *yamlReader) alias(from *yaml.Node, depth int) (*Node, error) {
	anchor, finished := r.anchors[from.Alias]
	r.size += anchor.size
	r.expansion += anchor.size
	r.deepest = depth + anchor.height
	switch {
	case !finished:
		return nil, fmt.Errorf("line %d: the alias *%s stands inside its own anchor; use a $ref", from.Line, from.Value)
	case r.expansion > maxExpansion:
		return nil, fmt.Errorf("line %d: its aliases expand to more than %d MiB; use $ref in their place", from.Line, maxExpansion>>20)
	case r.deepest > maxDepth:
		return nil, fmt.Errorf("line %d: %w", from.Line, errTooDeep)
	}
	return anchor.node, nil
}

func (r *yamlReader) mapping(from *yaml.Node, depth int) (*Node, error) {
	node := &Node{kind: Object, members: make([]Member, 0, len(from.Content)/2)}
	seen := map[string]bool{}
	var merged []Member
	for i := 0; i+1 < len(from.Content); i += 2 {
		key, name := from.Content[i], from.Content[i].Value
		r.size += len(name)
		if key.Kind != yaml.ScalarNode || key.Anchor != "" {
			resolved, err := r.value(key, depth+1)
			if err != nil {
				return nil, err
			}
			if !resolved.Scalar() {
				return nil, fmt.Errorf("line %d: a key must be text; put it in quotes", key.Line)
			}
			name = resolved.text
		}
		value, err := r.value(from.Content[i+1], depth+1)
		switch {
		case err != nil:
			return nil, err
		case key.Tag == "!!merge" && value.kind == Array:
			merged = append(merged, value.members...)
		case key.Tag == "!!merge":
			merged = append(merged, Member{Value: value})
		case seen[name]:
			return nil, fmt.Errorf("line %d: the key %.80q appears twice", key.Line, name)
		default:
			seen[name] = true
			node.members = append(node.members, Member{name, value})
		}
	}
	for _, source := range merged {
		if source.Value.kind != Object {
			return nil, fmt.Errorf("line %d: << can merge only mappings", from.Line)
		}
		for _, member := range source.Value.members {
			if !seen[member.Key] {
				seen[member.Key] = true
				node.members = append(node.members, member)
			}
		}
	}
	return node, nil
}

func scalar(from *yaml.Node) *Node {
	switch from.Tag {
	case "!!null":
		return &Node{kind: Null}
	case "!!bool":
		return &Node{kind: Bool, text: strconv.FormatBool(strings.EqualFold(from.Value, "true"))}
	}
	// The library tags a number as a string if it is too large for a float.
	if from.Style == 0 || from.Tag == "!!int" || from.Tag == "!!float" {
		if digits, ok := number(from.Value); ok {
			return &Node{kind: Number, text: digits}
		}
	}
	return &Node{kind: String, text: from.Value}
}

var decimal = regexp.MustCompile(`^(?:\+|(-))?(0|[1-9][0-9]*)?(?:\.([0-9]*))?([eE][-+]?[0-9]+)?$`)

// number converts a YAML number to JSON. One with a leading zero, such as a postcode, stays a string, since YAML's
// versions disagree about its value.
func number(text string) (string, bool) {
	if text == "" || strings.IndexByte("+-.0123456789", text[0]) < 0 {
		return "", false
	}
	if text[0] != '0' && strings.Trim(text, "0123456789") == "" {
		return text, true
	}
	if strings.HasPrefix(text, "0x") || strings.HasPrefix(text, "0o") {
		value, err := strconv.ParseUint(text, 0, 64)
		return strconv.FormatUint(value, 10), err == nil
	}
	parts := decimal.FindStringSubmatch(text)
	if parts == nil || parts[2]+parts[3] == "" {
		return "", false
	}
	sign, whole, fraction, exponent := parts[1], cmp.Or(parts[2], "0"), parts[3], parts[4]
	if fraction != "" {
		fraction = "." + fraction
	}
	return sign + whole + fraction + exponent, true
}
