// Package schema turns the schemas of an OpenAPI document into self-contained JSON Schema 2020-12. A constraint
// that cannot be converted is dropped so that the result only accepts more values, since the business system
// checks its input too.
//
// Each schema is converted once into a fragment (writer.go), however many operations share it. Converter.Arguments
// then assembles the fragments of one operation within a size budget. Start reading there.
package schema

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

const (
	maxDescription = 1000
	// These limit the references that apply to the same value: the length of one chain, and how many a validator
	// would visit in all.
	maxChain  = 32
	maxVisits = 5000
)

// Converter converts the schemas of one document.
type Converter struct {
	document *tree.Node
	// legacy is OpenAPI 3.0, where the keywords beside a $ref do not count.
	legacy    bool
	fragments map[fragmentKey]*fragment
	names     map[*tree.Node]string
	taken     map[string]bool
	readOnly  map[*tree.Node]map[string]bool
	patterns  map[string]bool
	chain     int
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
		patterns:  map[string]bool{},
	}
}

// detail is how much of a schema is kept.
type detail int

const (
	exact detail = iota
	// loose is for an operation that has lost a constraint. Inside "oneOf", "not" or "if", a lost constraint could
	// reject a valid value, so those keywords are relaxed.
	loose
	// outline keeps only the type, and the names and types of properties.
	outline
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
	lossy       bool
	visits      int
	unfinished  bool
	err         error
}

func (c *Converter) fragment(node *tree.Node, level detail) *fragment {
	key := fragmentKey{node, level}
	if f := c.fragments[key]; f != nil {
		return f
	}
	f := &fragment{unfinished: true, visits: 1, description: tree.Shorten(node.Get("description").Text(), maxDescription)}
	c.fragments[key] = f
	w := writer{Converter: c, into: f, loose: level != exact, referred: map[*tree.Node]bool{}, out: c.scratch[c.chain][:0]}
	c.chain++
	if level == outline {
		w.outline(node)
	} else {
		w.schema(node, position{top: true, inPlace: true, owner: node})
	}
	c.chain--
	f.keywords, f.unfinished, c.scratch[c.chain] = bytes.Clone(w.out), false, w.out
	return f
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
		if reference := parts[i].Get("$ref"); reference != nil {
			if target, err := c.document.Resolve(reference.Text()); err == nil {
				parts = append(parts, target)
			}
		}
		for _, item := range parts[i].Get("allOf").Items() {
			parts = append(parts, item.Value)
		}
	}
	return parts
}
