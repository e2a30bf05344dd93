package schema

import (
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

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
