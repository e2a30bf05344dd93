package schema

import (
	"cmp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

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
			// Choices with a discriminator often overlap, so "oneOf" would reject a valid value that matches two.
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

// maxExample is the size in bytes above which an example or default is dropped, to keep prompts short.
const maxExample = 256

// plain writes a keyword that holds no schema.
func (w *writer) plain(node *tree.Node, name string, value *tree.Node, nullable bool) {
	switch name {
	case "type":
		w.types(value, nullable)
	case "enum":
		w.enum(value, node.Get("type").Text() == "string", nullable)
	case "const":
		w.copy(name, value)
	case "title", "format", "contentMediaType", "contentEncoding":
		if value.Kind() == tree.String {
			w.copy(name, value)
		}
	case "readOnly", "deprecated", "uniqueItems":
		if value.True() {
			w.copy(name, value)
		}
	case "pattern":
		if value.Kind() == tree.String && w.compiles(value.Text()) {
			w.copy(name, value)
		}
	case "minimum", "maximum":
		if exclusive := "exclusiveM" + name[1:]; node.Get(exclusive).True() {
			name = exclusive
		}
		w.number(name, value, true)
	case "exclusiveMinimum", "exclusiveMaximum":
		if value.Kind() != tree.Bool {
			w.number(name, value, true)
		}
	case "multipleOf":
		step, _ := strconv.ParseFloat(value.Text(), 64)
		w.number(name, value, step > 0)
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains":
		_, err := strconv.ParseUint(strings.TrimSuffix(value.Text(), ".0"), 10, 31)
		if name != "maxContains" || !w.loose {
			w.number(name, value, err == nil)
		}
	case "dependentRequired":
		w.key(name)
		w.raw("{")
		for _, member := range value.Members() {
			w.key(member.Key)
			w.list(distinct(member.Value))
		}
		w.raw("}")
	case "default":
		w.writeIfShort(name, "", value, "")
	case "example":
		if node.Get("examples") == nil {
			w.writeIfShort("examples", "[", value, "]")
		}
	case "examples":
		if value.Kind() == tree.Array {
			w.writeIfShort(name, "", value, "")
		}
	}
}

func (w *writer) writeIfShort(name, before string, value *tree.Node, after string) {
	start := len(w.out)
	w.key(name)
	w.raw(before)
	w.out = value.AppendJSON(w.out)
	w.raw(after)
	if len(w.out)-start > maxExample {
		w.out = w.out[:start]
	}
}

func (w *writer) number(name string, value *tree.Node, valid bool) {
	// A validator computes with exact fractions, so a large exponent would make it allocate that many digits.
	_, exponent, _ := strings.Cut(strings.ToLower(value.Text()), "e")
	if valid && value.Kind() == tree.Number && len(strings.TrimLeft(exponent, "+-")) <= 3 {
		w.copy(name, value)
	} else {
		w.into.lossy = true
	}
}

var typeNames = []string{"null", "boolean", "integer", "number", "string", "array", "object"}

func (w *writer) types(value *tree.Node, nullable bool) {
	names := distinct(value)
	if value.Kind() == tree.String {
		names = []string{value.Text()}
	}
	// In YAML, a null without quotes is the value and not the type's name.
	nullable = nullable || slices.ContainsFunc(value.Items(), func(item tree.Member) bool { return item.Value.Kind() == tree.Null })
	if len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return !slices.Contains(typeNames, name) }) {
		w.into.lossy = true
		return
	}
	if nullable && !slices.Contains(names, "null") {
		names = append(names, "null")
	}
	w.key("type")
	if len(names) == 1 {
		w.out = tree.AppendString(w.out, names[0])
	} else {
		w.list(names)
	}
}

func (w *writer) enum(values *tree.Node, ofStrings, nullable bool) {
	if len(values.Items()) == 0 {
		return
	}
	w.key("enum")
	w.raw("[")
	for _, item := range values.Items() {
		w.comma()
		// YAML authors leave the quotes off "1" and "true".
		if ofStrings && item.Value.Scalar() {
			w.out = tree.AppendString(w.out, item.Value.Text())
		} else {
			w.out = item.Value.AppendJSON(w.out)
		}
		nullable = nullable && item.Value.Kind() != tree.Null
	}
	if nullable {
		w.raw(",null")
	}
	w.raw("]")
}

func (w *writer) required(value, owner *tree.Node) {
	names := distinct(value)
	if len(names) == 0 {
		return
	}
	readOnly := w.readOnlyIn(owner)
	if names = slices.DeleteFunc(names, func(name string) bool { return readOnly[name] }); len(names) > 0 {
		w.key("required")
		w.list(names)
	}
}

func (w *writer) list(texts []string) {
	w.raw("[")
	for _, text := range texts {
		w.comma()
		w.out = tree.AppendString(w.out, text)
	}
	w.raw("]")
}

func distinct(list *tree.Node) (texts []string) {
	seen := map[string]bool{}
	for _, item := range list.Items() {
		if text := item.Value.Text(); item.Value.Scalar() && !seen[text] {
			seen[text] = true
			texts = append(texts, text)
		}
	}
	return texts
}

// compiles reports whether the host can use a pattern: Go has no lookaround or backreferences.
func (w *writer) compiles(pattern string) bool {
	ok, known := w.patterns[pattern]
	if !known {
		_, err := syntax.Parse(pattern, syntax.Perl) // the only step of regexp.Compile that fails
		ok = err == nil
		w.patterns[pattern] = ok
	}
	w.into.lossy = w.into.lossy || !ok
	return ok
}

func (w *writer) allCompile(patterns *tree.Node) bool {
	return !slices.ContainsFunc(patterns.Members(), func(member tree.Member) bool { return !w.compiles(member.Key) })
}
