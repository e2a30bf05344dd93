package schema

import (
	"cmp"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// MaxBytes is the largest budget for one operation's schemas.
const MaxBytes = 128 << 10

// Input is a parameter or the body of an operation.
type Input struct {
	// Group is "path", "query", "header" or "body". The body has no Name.
	Group, Name string
	Description string
	Required    bool
	Schema      *tree.Node
}

const (
	placeholder = `{"description":"Too large to describe here."}`
	// definitionCost is the least that a reference adds, besides its name.
	definitionCost = len(`,"":`) + len(placeholder)
)

// Arguments returns the schema of an operation's arguments. Apart from the names of its inputs, it has at most
// budget bytes. The schemas nearest to the arguments are kept whole, and the rest are reduced to an outline or a
// placeholder.
func (c *Converter) Arguments(inputs []Input, budget int) (string, error) {
	a := assembly{Converter: c, level: exact, budget: min(budget, MaxBytes)}
	c.assembled = a.arguments(inputs)
	if a.lossy && a.err == nil {
		a = assembly{Converter: c, level: loose, budget: min(budget, MaxBytes)}
		c.assembled = a.arguments(inputs)
	}
	return string(c.assembled), a.err
}

// assembly puts fragments together for one operation.
type assembly struct {
	*Converter
	level  detail
	budget int
	queue  []*tree.Node
	queued map[*tree.Node]bool
	lossy  bool
	err    error
}

func (a *assembly) arguments(inputs []Input) []byte {
	a.queued = map[*tree.Node]bool{}
	w := &writer{out: a.assembled[:0]}
	w.raw(`{"type":"object","properties":{`)
	var required []string
	for _, group := range []string{"path", "query", "header"} {
		if a.group(w, group, inputs) {
			required = append(required, group)
		}
	}
	for _, input := range inputs {
		if input.Group == "body" {
			w.key("body")
			a.input(w, input)
			if input.Required {
				required = append(required, "body")
			}
		}
	}
	closeProperties(w, required)
	if len(a.queue) > 0 {
		w.raw(`,"$defs":{`)
		for i := 0; i < len(a.queue) && !a.abandoned(); i++ {
			w.key(a.names[a.queue[i]])
			a.writeFitted(w, a.queue[i], "")
		}
		w.raw("}")
	}
	w.raw("}")
	return w.out
}

func (a *assembly) abandoned() bool { return a.err != nil || a.lossy && a.level == exact }

// group writes a group of parameters, if there are any, and reports whether one is required.
func (a *assembly) group(w *writer, group string, inputs []Input) bool {
	var required []string
	opened := false
	for _, input := range inputs {
		if input.Group != group {
			continue
		}
		if !opened {
			w.key(group)
			w.raw(`{"type":"object","properties":{`)
			opened = true
		}
		w.key(input.Name)
		a.input(w, input)
		if input.Required {
			required = append(required, input.Name)
		}
	}
	if opened {
		closeProperties(w, required)
		w.raw("}")
	}
	return len(required) > 0
}

func closeProperties(w *writer, required []string) {
	w.raw(`},"additionalProperties":false`)
	if len(required) > 0 {
		w.key("required")
		w.list(required)
	}
}

// input writes the schema of one input. It inlines a bare $ref, since models handle that better.
func (a *assembly) input(w *writer, input Input) {
	node := input.Schema
	if len(node.Members()) == 1 && node.Get("$ref") != nil {
		if target, err := a.document.Resolve(node.Get("$ref").Text()); err == nil {
			node = target
		}
	}
	a.writeFitted(w, node, tree.Shorten(input.Description, maxDescription))
}

// writeFitted writes a schema whole, as an outline or as a placeholder, whichever the budget allows.
func (a *assembly) writeFitted(w *writer, node *tree.Node, description string) {
	f := a.fragment(node, a.level)
	a.err, a.lossy = cmp.Or(a.err, f.err), a.lossy || f.lossy
	if !a.reserve(f) {
		a.lossy = true
		if f = a.fragment(node, outline); !a.reserve(f) {
			w.raw(placeholder)
			return
		}
	}
	w.raw("{")
	if description = cmp.Or(description, f.description); description != "" {
		if member := tree.AppendString([]byte(`"description":`), description); len(member) < a.budget {
			a.budget -= len(member) + 1
			w.out = append(w.out, member...)
		}
	}
	if len(f.keywords) > len("{}") {
		w.comma()
	}
	w.out = append(w.out, f.keywords[1:]...)
}

// reserve deducts a fragment from the budget, with a placeholder for each schema that it refers to. It reports
// whether they fit.
func (a *assembly) reserve(f *fragment) bool {
	cost := len(f.keywords)
	for i := 0; i < len(f.refs) && cost <= a.budget; i++ {
		if !a.queued[f.refs[i]] {
			cost += len(a.names[f.refs[i]]) + definitionCost
		}
	}
	if cost > a.budget {
		return false
	}
	a.budget -= cost
	for _, target := range f.refs {
		if !a.queued[target] {
			a.queued[target] = true
			a.queue = append(a.queue, target)
		}
	}
	return true
}
