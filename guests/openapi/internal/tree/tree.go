// Package tree parses JSON or YAML into one type of value, Node. Members keep their order, and numbers keep their
// digits. Reading a nil *Node gives zero values, so code that walks a malformed document needs no check at each
// step. Start reading at Parse.
package tree

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Kind is a JSON type.
type Kind uint8

// The kinds. A nil *Node has the kind Missing.
const (
	Missing Kind = iota
	Null
	Bool
	Number
	String
	Array
	Object
)

// Node is a value. A YAML alias shares the node of its anchor.
type Node struct {
	kind    Kind
	text    string
	members []Member
	index   map[string]*Node
}

// Member is an entry of an object, or with no key an item of an array.
type Member struct {
	Key   string
	Value *Node
}

// Kind returns the value's type.
func (n *Node) Kind() Kind {
	if n == nil {
		return Missing
	}
	return n.kind
}

// Text returns a string, or a number or boolean as JSON spells it.
func (n *Node) Text() string {
	if n == nil {
		return ""
	}
	return n.text
}

// True reports whether the value is the boolean true.
func (n *Node) True() bool { return n.Kind() == Bool && n.text == "true" }

// Scalar reports whether the value is a string, number or boolean.
func (n *Node) Scalar() bool { return n.Kind() == String || n.Kind() == Number || n.Kind() == Bool }

// Members returns an object's entries.
func (n *Node) Members() []Member {
	if n.Kind() != Object {
		return nil
	}
	return n.members
}

// Items returns an array's entries.
func (n *Node) Items() []Member {
	if n.Kind() != Array {
		return nil
	}
	return n.members
}

// Get returns a member of an object, or nil.
func (n *Node) Get(key string) *Node {
	const worthAnIndex = 16
	members := n.Members()
	if len(members) < worthAnIndex {
		for _, member := range members {
			if member.Key == key {
				return member.Value
			}
		}
		return nil
	}
	if n.index == nil {
		n.index = make(map[string]*Node, len(members))
		for _, member := range members {
			n.index[member.Key] = member.Value
		}
	}
	return n.index[key]
}

// Without returns a copy of an object that lacks some members.
func (n *Node) Without(keys ...string) *Node {
	return &Node{kind: Object, members: slices.DeleteFunc(slices.Clone(n.Members()), func(m Member) bool { return slices.Contains(keys, m.Key) })}
}

// AppendJSON appends the value as compact JSON.
func (n *Node) AppendJSON(out []byte) []byte {
	switch n.Kind() {
	case String:
		return AppendString(out, n.text)
	case Bool, Number:
		return append(out, n.text...)
	case Array, Object:
		brackets := "[]"
		if n.kind == Object {
			brackets = "{}"
		}
		out = append(out, brackets[0])
		for i, member := range n.members {
			if i > 0 {
				out = append(out, ',')
			}
			if n.kind == Object {
				out = append(AppendString(out, member.Key), ':')
			}
			out = member.Value.AppendJSON(out)
		}
		return append(out, brackets[1])
	}
	return append(out, "null"...)
}

// AppendString appends text as a JSON string.
func AppendString(out []byte, text string) []byte {
	out, _ = jsontext.AppendQuote(out, text) // the only error reports invalid UTF-8, which it has replaced
	return out
}

// Shorten trims text and cuts it to at most limit bytes, between characters.
func Shorten(text string, limit int) string {
	const mark = "…"
	if text = strings.TrimSpace(text); len(text) <= limit {
		return text
	}
	end := limit - len(mark)
	for end > 0 && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + mark
}

// Resolve returns what a $ref points at within the document n.
func (n *Node) Resolve(reference string) (*Node, error) {
	pointer, local := strings.CutPrefix(reference, "#")
	if !local {
		return nil, fmt.Errorf("the external $ref %.200q is not fetched; bundle the document into one file", reference)
	}
	if decoded, err := url.PathUnescape(pointer); err == nil {
		pointer = decoded
	}
	if !strings.HasPrefix(pointer, "/") {
		return nil, fmt.Errorf(`the $ref %.200q is not a pointer such as "#/components/schemas/Order"`, reference)
	}
	for key := range jsontext.Pointer(pointer).Tokens() {
		if items := n.Items(); len(items) == 0 {
			n = n.Get(key)
		} else if i, err := strconv.Atoi(key); err == nil && i >= 0 && i < len(items) {
			n = items[i].Value
		} else {
			n = nil
		}
	}
	if n == nil {
		return nil, fmt.Errorf("the $ref %.200q points at nothing", reference)
	}
	return n, nil
}

// Follow resolves a chain of $ref objects within the document n, and returns the value at its end.
func (n *Node) Follow(value *Node) (*Node, error) {
	const maxChain = 32
	for range maxChain {
		reference := value.Get("$ref")
		if reference == nil {
			return value, nil
		}
		var err error
		if value, err = n.Resolve(reference.Text()); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("the $ref %.200q leads in a circle, or through more than %d others", value.Get("$ref").Text(), maxChain)
}
