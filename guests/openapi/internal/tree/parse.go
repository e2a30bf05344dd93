package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Parse reads a JSON or YAML file, in UTF-8 or in UTF-16 with a byte order mark.
func Parse(data []byte) (*Node, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("the document is not UTF-8 text; save it as UTF-8")
	}
	data = unfence(data)
	start := bytes.TrimSpace(data)
	if len(start) == 0 {
		return nil, errors.New("the document is empty")
	}
	switch start[0] {
	case '<':
		return nil, errors.New("the document is a web page or XML; give the JSON or YAML file itself, such as /openapi.json")
	case '{', '/':
		node, err := parseEditedJSON(data)
		if err == nil {
			return node, nil
		}
		// YAML's flow style also starts with a brace. An unquoted first key suggests that this is YAML.
		if rest := bytes.TrimSpace(start[1:]); start[0] == '{' && len(rest) > 0 && rest[0] != '"' && rest[0] != '/' {
			break
		}
		return nil, fmt.Errorf("the document is not valid JSON: %w", err)
	}
	node, err := parseYAML(data)
	if err != nil {
		return nil, fmt.Errorf("the document is not valid YAML: %w", err)
	}
	return node, nil
}

// unfence drops the Markdown fence that comes with text copied from a chat or a README.
func unfence(data []byte) []byte {
	fence := []byte("```")
	inside, opened := bytes.CutPrefix(bytes.TrimSpace(data), fence)
	inside, closed := bytes.CutSuffix(inside, fence)
	if firstLine := bytes.IndexByte(inside, '\n'); opened && closed && firstLine >= 0 {
		return inside[firstLine:]
	}
	return data
}

// parseEditedJSON also accepts comments and trailing commas.
func parseEditedJSON(data []byte) (*Node, error) {
	node, err := ParseJSON(data)
	if err == nil || errors.Is(err, errTooDeep) {
		return node, err
	}
	// A comment on the last line needs its line break.
	standard, problem := hujson.Standardize(append(bytes.Clone(data), '\n'))
	if problem != nil {
		return nil, errors.New(strings.TrimPrefix(problem.Error(), "hujson: "))
	}
	return ParseJSON(standard)
}

// maxDepth keeps every recursive walk of a tree within the sandbox's stack.
const maxDepth = 200

var errTooDeep = fmt.Errorf("it is nested more than %d levels deep", maxDepth)

// ParseJSON reads exactly one JSON value. It refuses duplicate keys and invalid Unicode.
func ParseJSON(data []byte) (*Node, error) {
	reader := jsonReader{decoder: jsontext.NewDecoder(bytes.NewBuffer(data))}
	node, err := reader.value(0)
	if err == nil {
		if _, err = reader.decoder.ReadToken(); errors.Is(err, io.EOF) {
			return node, nil
		}
		err = errors.New("more text follows its end")
	}
	offset := reader.decoder.InputOffset()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, err = syntax.ByteOffset, syntax.Err
	}
	line := 1 + bytes.Count(data[:min(int(offset), len(data))], []byte("\n"))
	return nil, fmt.Errorf("line %d: %w", line, err)
}

type jsonReader struct {
	decoder *jsontext.Decoder
	// open holds the members of unfinished values, so that each is allocated once.
	open []Member
}

func (r *jsonReader) value(depth int) (*Node, error) {
	if depth > maxDepth {
		return nil, errTooDeep
	}
	token, err := r.decoder.ReadToken()
	if err != nil {
		return nil, err
	}
	switch token.Kind() {
	case 'n':
		return &Node{kind: Null}, nil
	case 't', 'f':
		return &Node{kind: Bool, text: token.String()}, nil
	case '0':
		return &Node{kind: Number, text: token.String()}, nil
	case '"':
		return &Node{kind: String, text: token.String()}, nil
	case '[':
		return r.container(Array, ']', depth)
	}
	return r.container(Object, '}', depth)
}

func (r *jsonReader) container(kind Kind, end jsontext.Kind, depth int) (*Node, error) {
	start := len(r.open)
	for r.decoder.PeekKind() != end {
		var key string
		if kind == Object {
			token, err := r.decoder.ReadToken()
			if err != nil {
				return nil, err
			}
			key = token.String()
		}
		value, err := r.value(depth + 1)
		if err != nil {
			return nil, err
		}
		r.open = append(r.open, Member{key, value})
	}
	node := &Node{kind: kind, members: slices.Clone(r.open[start:])}
	r.open = r.open[:start]
	_, err := r.decoder.ReadToken()
	return node, err
}
