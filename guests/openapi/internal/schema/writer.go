package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// writer writes one fragment. Its output is a valid schema unless it sets the fragment's error.
type writer struct {
	*Converter
	node  *tree.Node
	into  *fragment
	level detail
	// path leads from node to the schema being written, for errors.
	path     []string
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
	// inChoice says that it is within "anyOf" or "oneOf", and negated that it is within "not", "if" or "contains".
	inChoice, negated bool
}

func (at position) sameValue() position {
	at.top = false
	return at
}

func (at position) otherValue() position { return position{negated: at.negated} }

func (w *writer) fail(format string, args ...any) {
	if w.into.err != nil {
		return
	}
	place := "its schema"
	if path := strings.Trim(w.names[w.node]+"."+strings.Join(w.path, "."), "."); path != "" {
		place += " at " + tree.Shorten(path, 160)
	}
	w.into.err = fmt.Errorf("%s %s", place, fmt.Sprintf(format, args...))
}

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
	if node.Kind() > tree.Bool && node.Kind() != tree.Object {
		w.fail("must be an object, such as {type: string}")
	}
	at.owner = cmp.Or(at.owner, node)
	w.raw("{")
	if description := node.Get("description").Text(); description != "" && !at.top && w.level == described {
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
	implied := w.mismatchedBounds(node)
	for _, member := range node.Members() {
		if problem := misread(member); problem != "" {
			w.fail("%s", problem)
			continue
		}
		switch name, value := member.Key, member.Value; name {
		case "$ref":
			w.reference(value.Text(), at)
		case "type":
			if !w.legacy || node.Get("$ref") == nil {
				w.types(value, nullable)
			}
		case "properties", "patternProperties":
			w.schemaMap(name, value, at.otherValue())
		case "dependentSchemas":
			w.schemaMap(name, value, at.sameValue())
		case "allOf":
			if implied == nil {
				w.schemaList(name, value, at.sameValue())
			}
		case "anyOf", "oneOf":
			// Choices with a discriminator often overlap, so "oneOf" would reject a valid value that matches two.
			if node.Get("discriminator") != nil && node.Get("anyOf") == nil {
				name = "anyOf"
			}
			choice := at.sameValue()
			choice.inChoice = true
			w.schemaList(name, value, choice)
		case "prefixItems":
			w.schemaList(name, value, at.otherValue())
		case "items", "propertyNames", "additionalProperties", "unevaluatedProperties", "unevaluatedItems":
			w.subschema(name, value, at.otherValue())
		case "contains":
			w.subschema(name, value, position{negated: true})
		case "not", "if", "then", "else":
			w.subschema(name, value, position{inPlace: at.inPlace, negated: at.negated || name == "not" || name == "if"})
		case "required":
			w.required(value, at.owner)
		default:
			w.plain(node, name, value, nullable)
		}
	}
	if implied != nil {
		w.key("allOf")
		w.raw("[" + strings.Join(implied, ","))
		for _, item := range node.Get("allOf").Items() {
			w.comma()
			w.schema(item.Value, at.sameValue())
		}
		w.raw("]")
	}
	if text := node.Get("pattern"); text.Kind() == tree.String {
		w.pattern(text.Text(), node)
	}
}

func (w *writer) reference(reference string, at position) {
	target, err := w.document.Resolve(reference)
	if err != nil {
		w.into.err = cmp.Or(w.into.err, err)
		return
	}
	if family := w.familyOf(target); at.inPlace && !at.inChoice && family != nil && family.members[cmp.Or(w.parents[w.node], w.node)] {
		target = family.common
	}
	name := w.name(target, reference)
	if at.inPlace && (w.chain > maxChain || w.fragment(target, w.level).unfinished) {
		w.fail("includes itself through %.120q, or more than %d schemas in a row", reference, maxChain)
		return
	}
	if !w.referred[target] {
		w.referred[target] = true
		w.into.refs = append(w.into.refs, target)
	}
	w.into.negates = w.into.negates || at.negated
	w.key("$ref")
	w.raw(`"#/$defs/` + name + `"`)
}

func (w *writer) subschema(name string, value *tree.Node, at position) {
	w.key(name)
	w.path = append(w.path, name)
	w.schema(value, at)
	w.path = w.path[:len(w.path)-1]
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
		if name == "patternProperties" {
			member.Key = w.simplePattern(member.Key)
		}
		w.subschema(member.Key, member.Value, at)
	}
	w.raw("}")
}

// maxExample is the size in bytes above which an example or default is dropped, to keep prompts short.
const maxExample = 256

// plain writes a keyword that holds no schema.
func (w *writer) plain(node *tree.Node, name string, value *tree.Node, nullable bool) {
	switch name {
	case "enum":
		w.enum(value, node.Get("type").Text() == "string", nullable)
	case "const", "multipleOf":
		w.copy(name, value)
	case "format", "contentMediaType", "contentEncoding":
		if value.Kind() == tree.String {
			w.copy(name, value)
		}
	case "readOnly", "deprecated", "uniqueItems":
		if value.True() {
			w.copy(name, value)
		}
	case "minimum", "maximum":
		if exclusive := "exclusiveM" + name[1:]; node.Get(exclusive).True() {
			name = exclusive
		}
		w.copy(name, value)
	case "exclusiveMinimum", "exclusiveMaximum":
		if bound := "m" + name[len("exclusiveM"):]; value.True() && node.Get(bound) == nil {
			w.fail("has %s: true and no %s", name, bound)
		} else if value.Kind() != tree.Bool {
			w.copy(name, value)
		}
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains":
		// No arguments are as large as this, and a larger count may not fit an int.
		count, _ := strconv.ParseFloat(value.Text(), 64)
		w.key(name)
		w.out = strconv.AppendInt(w.out, int64(min(count, math.MaxInt32)), 10)
	case "dependentRequired":
		w.key(name)
		w.raw("{")
		for _, member := range value.Members() {
			w.key(member.Key)
			w.list(distinct(member.Value))
		}
		w.raw("}")
	default:
		if w.level == described {
			w.annotation(node, name, value)
		}
	}
}

func (w *writer) annotation(node *tree.Node, name string, value *tree.Node) {
	switch {
	case name == "title" && value.Kind() == tree.String:
		w.copy(name, value)
	case name == "default" || name == "examples" && value.Kind() == tree.Array:
		w.writeIfShort(name, "", value, "")
	case name == "example" && node.Get("examples") == nil:
		w.writeIfShort("examples", "[", value, "]")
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

func (w *writer) types(value *tree.Node, nullable bool) {
	names := distinct(value)
	if value.Kind() == tree.String {
		names = []string{value.Text()}
	}
	// In YAML, a null without quotes is the value and not the type's name.
	nullable = nullable || slices.ContainsFunc(value.Items(), func(item tree.Member) bool { return item.Value.Kind() == tree.Null })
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
