package schema

import (
	"cmp"
	"errors"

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
	// closed takes the place of a schema that does not fit. It accepts no value, since it could not check one.
	closed = `{"description":"Too large to check here, so it cannot be sent.","not":{}}`
	// definitionCost is the least that a reference adds, besides its name.
	definitionCost = len(`,"":`) + len(closed)
)

// Arguments returns the schema of an operation's arguments. To stay within budget bytes it first leaves out
// descriptions, and then closes the schemas that are furthest from the arguments. The inputs' own may take MaxBytes.
func (c *Converter) Arguments(inputs []Input, budget int) (string, error) {
	var a assembly
	for _, levels := range [][2]detail{{described, described}, {described, bare}, {bare, bare}} {
		a = assembly{Converter: c, inputLevel: levels[0], definitionLevel: levels[1], budget: min(budget, MaxBytes), spare: MaxBytes - min(budget, MaxBytes)}
		if c.assembled = a.arguments(inputs); !a.overBudget || a.err != nil {
			break
		}
	}
	if a.err == nil && a.overBudget && a.negates {
		a.err = errTooLarge
	}
	return string(c.assembled), a.err
}

var errTooLarge = errors.New("its schemas are too large to check; simplify them, or publish a document with fewer operations")

// assembly puts fragments together for one operation.
type assembly struct {
	*Converter
	inputLevel, definitionLevel detail
	// spare is what the inputs' own schemas may take beyond the budget.
	budget, spare       int
	queue               []*tree.Node
	queued              map[*tree.Node]bool
	overBudget, negates bool
	err                 error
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
			if !a.writeFitted(w, a.queue[i], a.definitionLevel, "", 0) {
				w.raw(closed)
			}
		}
		w.raw("}")
	}
	w.raw("}")
	return w.out
}

func (a *assembly) abandoned() bool { return a.err != nil || a.overBudget && a.inputLevel == described }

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
	description, spare := tree.Shorten(input.Description, maxDescription), 0
	if a.inputLevel == bare {
		spare = a.spare
	}
	if !a.writeFitted(w, node, a.inputLevel, description, spare) {
		if w.raw(closed); a.inputLevel == bare {
			a.err = cmp.Or(a.err, errTooLarge)
		}
	}
}

// writeFitted writes a schema if it fits within the budget and the spare bytes, and reports whether it did.
func (a *assembly) writeFitted(w *writer, node *tree.Node, level detail, description string, spare int) bool {
	f := a.fragment(node, level)
	if !a.reserve(f, spare) {
		a.overBudget = true
		return false
	}
	a.err, a.negates = cmp.Or(a.err, f.err), a.negates || f.negates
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
	return true
}

// reserve deducts a fragment from the budget, with a closed schema for each schema that it refers to. It reports
// whether they fit.
func (a *assembly) reserve(f *fragment, spare int) bool {
	cost := len(f.keywords)
	for i := 0; i < len(f.refs) && cost <= a.budget+spare; i++ {
		if !a.queued[f.refs[i]] {
			cost += len(a.names[f.refs[i]]) + definitionCost
		}
	}
	if cost > a.budget+spare {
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
