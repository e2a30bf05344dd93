package schema

import (
	"cmp"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// writer writes one fragment. It copies only known keywords of the right type, so that its output is a valid
// schema whatever the document holds.
type writer struct {
	*Converter
	into     *fragment
	loose    bool
	referred map[*tree.Node]bool
	out      []byte
}

// position is where a schema is within its fragment.
type position struct {
	top bool
	// inPlace says that it describes the same value as the fragment does.
	inPlace bool
	// owner is the outermost schema that describes the same value as this one.
	owner *tree.Node
}

func (at position) sameValue() position { return position{inPlace: at.inPlace, owner: at.owner} }

func (w *writer) raw(text string) { w.out = append(w.out, text...) }

func (w *writer) comma() {
	if last := w.out[len(w.out)-1]; last != '{' && last != '[' {
		w.raw(",")
	}
}

func (w *writer) key(name string) {
	w.comma()
	w.out = append(tree.AppendString(w.out, name), ':')
}

func (w *writer) copy(name string, value *tree.Node) {
	w.key(name)
	w.out = value.AppendJSON(w.out)
}

func (w *writer) schema(node *tree.Node, at position) {
	if len(w.out) > MaxBytes {
		w.raw("{}") // the fragment already exceeds every operation's budget
		return
	}
	if node.Kind() == tree.Bool && !at.top {
		w.raw(node.Text())
		return
	}
	at.owner = cmp.Or(at.owner, node)
	w.raw("{")
	if description := node.Get("description").Text(); description != "" && !at.top {
		w.key("description")
		w.out = tree.AppendString(w.out, tree.Shorten(description, maxDescription))
	}
	switch {
	case node.Kind() == tree.Bool && !node.True():
		w.raw(`"not":{}`)
	case node.Get("nullable").True() && composed(node):
		// Adding null to "type" is not enough, since the included schemas would still reject it.
		w.key("anyOf")
		w.raw("[{")
		w.keywords(node, at, false)
		w.raw(`},{"type":"null"}]`)
	default:
		w.keywords(node, at, node.Get("nullable").True())
	}
	w.raw("}")
}

func composed(node *tree.Node) bool {
	return cmp.Or(node.Get("$ref"), node.Get("allOf"), node.Get("anyOf"), node.Get("oneOf")) != nil
}

func (w *writer) keywords(node *tree.Node, at position, nullable bool) {
	if reference := node.Get("$ref"); reference != nil {
		w.reference(reference.Text(), at)
		if w.legacy {
			return
		}
	}
	for _, member := range node.Members() {
		switch name, value := member.Key, member.Value; name {
		case "properties", "patternProperties":
			w.schemaMap(name, value, position{})
		case "dependentSchemas":
			w.schemaMap(name, value, at.sameValue())
		case "allOf", "anyOf":
			w.schemaList(name, value, at.sameValue())
		case "oneOf":
			// With a discriminator the choices often overlap, and its value decides.
			if !w.loose && node.Get("discriminator") == nil {
				w.schemaList(name, value, at.sameValue())
			} else if node.Get("anyOf") == nil {
				w.schemaList("anyOf", value, at.sameValue())
			}
		case "prefixItems":
			w.schemaList(name, value, position{})
		case "items", "contains", "propertyNames":
			w.subschema(name, value, position{})
		case "additionalProperties":
			if w.allCompile(node.Get("patternProperties")) {
				w.subschema(name, value, position{})
			}
		case "not", "if", "then", "else":
			if !w.loose {
				w.subschema(name, value, position{inPlace: at.inPlace})
			}
		case "unevaluatedProperties", "unevaluatedItems":
			if !w.loose {
				w.subschema(name, value, position{})
			}
		case "$dynamicRef":
			w.into.lossy = true
		case "required":
			w.required(value, at.owner)
		default:
			w.plain(node, name, value, nullable)
		}
	}
}

func (w *writer) reference(reference string, at position) {
	target, err := w.document.Resolve(reference)
	if err != nil {
		w.into.err = cmp.Or(w.into.err, err)
		return
	}
	if at.inPlace && !w.terminates(target) {
		w.into.lossy = true
		return
	}
	if !w.referred[target] {
		w.referred[target] = true
		w.into.refs = append(w.into.refs, target)
	}
	w.key("$ref")
	w.raw(`"#/$defs/` + w.name(target, reference) + `"`)
}

// terminates reports whether a validator would finish within maxChain and maxVisits when it follows a reference
// that applies to the same value.
func (w *writer) terminates(target *tree.Node) bool {
	if w.chain > maxChain {
		return false
	}
	level := exact
	if w.loose {
		level = loose
	}
	f := w.fragment(target, level)
	if f.unfinished || w.into.visits+f.visits > maxVisits {
		return false
	}
	w.into.visits += f.visits
	return true
}

func (w *writer) subschema(name string, value *tree.Node, at position) {
	if value.Kind() == tree.Object || value.Kind() == tree.Bool {
		w.key(name)
		w.schema(value, at)
	}
}

func (w *writer) schemaList(name string, list *tree.Node, at position) {
	if len(list.Items()) == 0 {
		return
	}
	w.key(name)
	w.raw("[")
	for _, item := range list.Items() {
		w.comma()
		w.schema(item.Value, at)
	}
	w.raw("]")
}

func (w *writer) schemaMap(name string, schemas *tree.Node, at position) {
	w.key(name)
	w.raw("{")
	for _, member := range schemas.Members() {
		if name != "patternProperties" || w.compiles(member.Key) {
			w.key(member.Key)
			w.schema(member.Value, at)
		}
	}
	w.raw("}")
}

// outline writes only a schema's type, and the names and types of its properties.
func (w *writer) outline(node *tree.Node) {
	parts, seen := w.parts(node), map[string]bool{}
	w.raw("{")
	if !composed(node) {
		w.types(node.Get("type"), node.Get("nullable").True())
		w.required(node.Get("required"), node)
	}
	w.key("properties")
	w.raw("{")
	for _, part := range parts {
		for _, property := range part.Get("properties").Members() {
			if seen[property.Key] {
				continue
			}
			seen[property.Key] = true
			w.key(property.Key)
			w.raw("{")
			if !composed(property.Value) {
				w.types(property.Value.Get("type"), property.Value.Get("nullable").True())
			}
			w.raw("}")
		}
	}
	w.raw("}}")
}
