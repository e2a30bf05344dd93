// Package schema turns the schemas of an OpenAPI document into self-contained JSON Schema 2020-12. No constraint
// is dropped: one that is not understood (keywords.go) or cannot be converted is an error.
//
// Each schema is converted once into a fragment (writer.go), however many operations share it. Converter.Arguments
// then assembles the fragments of one operation within a size budget. Start reading there.
package schema

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

const (
	maxDescription = 1000
	// maxChain limits a chain of references that apply to the same value.
	maxChain = 32
)

// Converter converts the schemas of one document.
type Converter struct {
	document *tree.Node
	// legacy is OpenAPI 3.0, where a type beside a $ref does not count.
	legacy    bool
	fragments map[fragmentKey]*fragment
	names     map[*tree.Node]string
	taken     map[string]bool
	readOnly  map[*tree.Node]map[string]bool
	patterns  map[string]*pattern
	families  map[*tree.Node]*family
	// parents maps each family's common schema to the one that it was cut from.
	parents map[*tree.Node]*tree.Node
	chain   int
	// These buffers are reused, since growing new ones costs more than the conversion itself.
	assembled []byte
	scratch   [maxChain + 2][]byte
}

// NewConverter returns a converter for a document.
func NewConverter(document *tree.Node) *Converter {
	return &Converter{
		document:  document,
		legacy:    strings.HasPrefix(document.Get("openapi").Text()+".0", "3.0"),
		fragments: map[fragmentKey]*fragment{},
		names:     map[*tree.Node]string{},
		taken:     map[string]bool{},
		readOnly:  map[*tree.Node]map[string]bool{},
		patterns:  map[string]*pattern{},
		families:  map[*tree.Node]*family{},
		parents:   map[*tree.Node]*tree.Node{},
	}
}

// detail is how much of a schema is kept.
type detail int

const (
	described detail = iota
	// bare has every constraint, and no description, title, default or example.
	bare
)

type fragmentKey struct {
	node   *tree.Node
	detail detail
}

// fragment is a converted schema, whose references point into "$defs".
type fragment struct {
	// keywords is a JSON object without the description, which a parameter may replace.
	keywords    []byte
	description string
	refs        []*tree.Node
	// negates is set if a reference is within a keyword such as "not", where refusing a value can let another pass.
	negates    bool
	unfinished bool
	err        error
}

func (c *Converter) fragment(node *tree.Node, level detail) *fragment {
	key := fragmentKey{node, level}
	if f := c.fragments[key]; f != nil {
		return f
	}
	f := &fragment{unfinished: true}
	if level == described {
		f.description = tree.Shorten(node.Get("description").Text(), maxDescription)
	}
	c.fragments[key] = f
	w := writer{Converter: c, node: node, into: f, level: level, referred: map[*tree.Node]bool{}, out: c.scratch[c.chain][:0]}
	c.chain++
	w.schema(node, position{top: true, inPlace: true, owner: node})
	c.chain--
	f.keywords, f.unfinished, c.scratch[c.chain] = bytes.Clone(w.out), false, w.out
	return f
}

// family is a schema whose choices include it again, as in "Pet is a Cat or a Dog, and Cat is a Pet with lives".
type family struct {
	// members are the schemas that its choices lead to. In them, it stands for common, which is the schema without its choices.
	members map[*tree.Node]bool
	common  *tree.Node
}

// familyOf returns the family of a schema, or nil if it has no choice that leads back to it.
func (c *Converter) familyOf(parent *tree.Node) *family {
	if f, known := c.families[parent]; known || cmp.Or(parent.Get("oneOf"), parent.Get("anyOf")) == nil {
		return f
	}
	members := map[*tree.Node]bool{}
	var visit func(node *tree.Node, depth int)
	visit = func(node *tree.Node, depth int) {
		if target, err := c.resolve(node); err == nil && target != nil && !members[target] && depth < 4*maxChain {
			members[target] = true
			visit(target, depth+1)
		}
		for _, item := range slices.Concat(node.Get("allOf").Items(), node.Get("anyOf").Items(), node.Get("oneOf").Items()) {
			visit(item.Value, depth+1)
		}
	}
	c.families[parent] = nil
	if visit(parent, 0); members[parent] {
		common := parent.Without("oneOf", "anyOf")
		c.families[parent], c.parents[common] = &family{members, common}, parent
	}
	return c.families[parent]
}

// resolve returns what a schema's $ref points at, or nil if it has none.
func (c *Converter) resolve(node *tree.Node) (target *tree.Node, err error) {
	if reference := node.Get("$ref"); reference != nil {
		target, err = c.document.Resolve(reference.Text())
	}
	return target, err
}

// name returns the key in "$defs" for what a reference points at.
func (c *Converter) name(target *tree.Node, reference string) string {
	if name, ok := c.names[target]; ok {
		return name
	}
	name := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '-' {
			return r
		}
		return '_'
	}, reference[strings.LastIndexByte(reference, '/')+1:])
	if name = name[:min(len(name), 64)]; name == "" || c.taken[name] {
		name += "." + strconv.Itoa(len(c.names))
	}
	c.names[target], c.taken[name] = name, true
	return name
}

// readOnlyIn returns the readOnly properties. The server sets those, so a request need not have them.
func (c *Converter) readOnlyIn(owner *tree.Node) map[string]bool {
	if names, ok := c.readOnly[owner]; ok {
		return names
	}
	var names map[string]bool
	for _, part := range c.parts(owner) {
		for _, property := range part.Get("properties").Members() {
			for _, aspect := range c.parts(property.Value) {
				if aspect.Get("readOnly").True() {
					if names == nil {
						names = map[string]bool{}
					}
					names[property.Key] = true
				}
			}
		}
	}
	c.readOnly[owner] = names
	return names
}

// parts returns a schema and those that it includes by $ref and allOf, nearest first and up to a limit.
func (c *Converter) parts(node *tree.Node) []*tree.Node {
	const maxParts = 64
	parts := []*tree.Node{node}
	for i := 0; i < len(parts) && len(parts) < maxParts; i++ {
		if target, err := c.resolve(parts[i]); err == nil && target != nil {
			parts = append(parts, target)
		}
		for _, item := range parts[i].Get("allOf").Items() {
			parts = append(parts, item.Value)
		}
	}
	return parts
}
