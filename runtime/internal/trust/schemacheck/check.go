package schemacheck

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
)

// The limits of one check. A step is about the work of applying one subschema to one value.
const (
	maxSteps     = 4_000_000
	bytesPerStep = 256
	// maxNesting bounds the stack: it counts the subschemas that are being applied at once.
	maxNesting = 5000
	// A result that took fewer steps than worthKeeping is computed again, which bounds the memory.
	worthKeeping = 32
	maxProblems  = 8
)

var errTooCostly = &LimitError{"more parts than can be checked against this schema; send fewer at once"}

// Check returns nil if a value fits, an *Invalid if it does not, a *LimitError if it cannot be checked, or
// the context's error. The value is as jsonschema.UnmarshalJSON returns it.
func (s *Schema) Check(ctx context.Context, value any) error {
	_, err := s.check(ctx, value)
	return err
}

// FitsProperty reports whether a value fits the schema of one top-level property.
func (s *Schema) FitsProperty(name string, value any) bool {
	property := s.root.properties[name]
	return property == nil || (&Schema{property}).Check(context.Background(), value) == nil
}

func (s *Schema) check(ctx context.Context, value any) (steps int, err error) {
	if err := checkLimits(value, 0); err != nil {
		return 0, err
	}
	c := &checker{ctx: ctx, kept: map[visit]result{}, digests: map[any]digest{}}
	r := c.apply(s.root, value, false)
	if c.err == nil && !r.valid() {
		return c.steps, &Invalid{r.problems}
	}
	return c.steps, c.err
}

// checker is one check. Once err is set, every loop ends, and results mean nothing.
type checker struct {
	ctx             context.Context
	err             error
	steps, nextPoll int
	nesting         int
	kept            map[visit]result
	digests         map[any]digest
}

// visit is a subschema applied to a value. Only references lead to the same visit twice.
type visit struct {
	schema   *node
	value    any
	tracking bool
}

type result struct {
	problems []problem
	// evaluated holds the names or indexes that subschemas have looked at, if an "unevaluated" keyword needs them.
	evaluated map[string]bool
}

func (r *result) valid() bool { return len(r.problems) == 0 }

func (r *result) fail(reason jsonschema.ErrorKind) { r.add(problem{reason: reason}) }

func (r *result) add(problems ...problem) {
	r.problems = append(r.problems, problems[:min(len(problems), maxProblems-len(r.problems))]...)
}

func (r *result) mark(key string) {
	if r.evaluated != nil {
		r.evaluated[key] = true
	}
}

// spend counts steps, and reports whether the check may go on.
func (c *checker) spend(steps int) bool {
	if c.steps += steps; c.err == nil && c.steps > maxSteps {
		c.err = errTooCostly
	} else if c.err == nil && c.steps >= c.nextPoll {
		c.err, c.nextPoll = c.ctx.Err(), c.steps+1024
	}
	return c.err == nil
}

// wantsMore reports whether looking further could change a result.
func (c *checker) wantsMore(r *result) bool { return len(r.problems) < maxProblems && c.err == nil }

func (c *checker) apply(n *node, value any, tracking bool) (r result) {
	if c.nesting++; c.nesting > maxNesting && c.err == nil {
		c.err = errTooCostly
	}
	defer func() { c.nesting-- }()
	if !c.spend(1) || !c.applyOwn(n, value, &r) {
		return r
	}
	if tracking || n.unevaluatedProperty != nil || n.unevaluatedItem != nil {
		r.evaluated = map[string]bool{}
	}
	switch value := value.(type) {
	case map[string]any:
		c.applyToObject(n, value, &r)
	case []any:
		c.applyToArray(n, value, &r)
	case string:
		if n.pattern != nil && !c.matches(n.pattern, value) {
			r.fail(&kind.Pattern{Got: value, Want: n.pattern.String()})
		}
	}
	for _, target := range n.refs {
		c.include(&r, c.follow(target, value, r.evaluated != nil))
	}
	c.applyConditions(n, value, &r)
	// A failed subschema has evaluated nothing, so its properties would be reported as well.
	if r.valid() {
		c.applyToUnevaluated(n, value, &r)
	}
	return r
}

// applyOwn has the library judge the keywords without subschemas. It reports whether the other keywords are worth applying.
func (c *checker) applyOwn(n *node, value any, r *result) bool {
	if n.own == nil {
		return true
	}
	cost := n.ownCost
	switch value := value.(type) {
	case string:
		if cost += len(value) / bytesPerStep; n.Format != nil {
			cost += len(value) / 8
		}
	case json.Number:
		cost *= numberCost(value)
	}
	if !c.spend(cost) {
		return false
	}
	failure, failed := errors.AsType[*jsonschema.ValidationError](n.own.Validate(value))
	if !failed {
		return true
	}
	for _, cause := range failure.Causes {
		r.fail(cause.ErrorKind)
	}
	_, wrongType := failure.Causes[0].ErrorKind.(*kind.Type)
	return !wrongType
}

func (c *checker) follow(target *node, value any, tracking bool) result {
	if text, ok := value.(string); ok {
		c.spend(len(text) / bytesPerStep)
	}
	key, before := visit{target, identity(value), tracking}, c.steps
	r, kept := c.kept[key]
	if !kept {
		if r = c.apply(target, value, tracking); c.steps-before >= worthKeeping && c.spend(worthKeeping/2) {
			c.kept[key] = r
		}
	}
	return r
}

// identity returns a map key for a value: a scalar itself, or the address of an object or array.
func identity(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return reflect.ValueOf(value).UnsafePointer()
	case []any:
		if len(value) == 0 {
			return (*any)(nil)
		}
		return &value[0]
	}
	return value
}

// include adds the result of a subschema that applies to the same value.
func (c *checker) include(r *result, part result) {
	if r.add(part.problems...); part.valid() && r.evaluated != nil && c.spend(len(part.evaluated)/4) {
		maps.Copy(r.evaluated, part.evaluated)
	}
}

// applyToPart applies a subschema to a property or an item.
func (c *checker) applyToPart(n *node, key string, value any, r *result) {
	r.mark(key)
	for _, p := range c.apply(n, value, false).problems {
		p.path, p.depth = &step{key, p.path}, p.depth+1
		r.add(p)
	}
}

func (c *checker) applyConditions(n *node, value any, r *result) {
	tracking := r.evaluated != nil
	for i := 0; i < len(n.allOf) && c.wantsMore(r); i++ {
		c.include(r, c.apply(n.allOf[i], value, tracking))
	}
	if n.not != nil && len(c.apply(n.not, value, false).problems) == 0 {
		r.fail(&kind.Not{})
	}
	if n.when != nil {
		branch := n.orElse
		if condition := c.apply(n.when, value, tracking); condition.valid() {
			branch = n.then
			c.include(r, condition)
		}
		if branch != nil {
			c.include(r, c.apply(branch, value, tracking))
		}
	}
	enough := 1
	if tracking {
		enough = len(n.anyOf)
	}
	c.choose(n.anyOf, enough, value, r)
	if fitting := c.choose(n.oneOf, 2, value, r); len(fitting) > 1 {
		r.fail(&kind.OneOf{Subschemas: fitting})
	}
}

// choose applies choices until enough of them fit, and returns their indexes. It adds a problem if none does.
func (c *checker) choose(choices []*node, enough int, value any, r *result) (fitting []int) {
	var failed [][]problem
	for i := 0; i < len(choices) && len(fitting) < enough && c.err == nil; i++ {
		if part := c.apply(choices[i], value, r.evaluated != nil); part.valid() {
			fitting = append(fitting, i)
			c.include(r, part)
		} else {
			failed = append(failed, part.problems)
		}
	}
	if len(fitting) == 0 && len(failed) > 0 {
		r.add(likeliest(failed)...)
	}
	return fitting
}

func (c *checker) applyToObject(n *node, object map[string]any, r *result) {
	if len(n.properties)+len(n.patternProperties)+len(n.dependents) == 0 && n.additional == nil && n.names == nil {
		return
	}
	var unknown []string
	for _, name := range c.sortedNames(object) {
		if !c.wantsMore(r) {
			break
		}
		property := n.properties[name]
		known := property != nil
		if known {
			c.applyToPart(property, name, object[name], r)
		}
		for _, p := range n.patternProperties {
			if c.matches(p.pattern, name) {
				known = true
				c.applyToPart(p.schema, name, object[name], r)
			}
		}
		if !known && n.additional.refusesAll() {
			unknown = append(unknown, name)
		} else if !known && n.additional != nil {
			c.applyToPart(n.additional, name, object[name], r)
		}
		if n.names != nil && len(c.apply(n.names, name, false).problems) > 0 {
			r.fail(&kind.PropertyNames{Property: name})
		}
		if dependent := n.dependents[name]; dependent != nil {
			c.include(r, c.apply(dependent, object, r.evaluated != nil))
		}
	}
	if len(unknown) > 0 {
		r.fail(&kind.AdditionalProperties{Properties: slices.Clone(unknown[:min(len(unknown), maxProblems)])})
	}
}

func (n *node) refusesAll() bool { return n != nil && n.Bool != nil && !*n.Bool }

// sortedNames puts plain values first, since one of them usually says which choice an object is meant to be.
func (c *checker) sortedNames(object map[string]any) []string {
	var plain, nested []string
	size := 0
	for name, value := range object {
		switch size += len(name); value.(type) {
		case map[string]any, []any:
			nested = append(nested, name)
		default:
			plain = append(plain, name)
		}
	}
	if !c.spend(len(object) + size/bytesPerStep) {
		return nil
	}
	slices.Sort(plain)
	slices.Sort(nested)
	return append(plain, nested...)
}

func (c *checker) applyToArray(n *node, array []any, r *result) {
	if n.UniqueItems {
		c.requireUnique(array, r)
	}
	for i := 0; i < len(array) && c.wantsMore(r); i++ {
		schema := n.items
		if i < len(n.prefix) {
			schema = n.prefix[i]
		}
		if schema == nil {
			break
		}
		c.applyToPart(schema, strconv.Itoa(i), array[i], r)
	}
	if n.contains == nil {
		return
	}
	found := 0
	for i := 0; i < len(array) && c.err == nil; i++ {
		if len(c.apply(n.contains, array[i], false).problems) == 0 {
			if found++; n.DraftVersion >= 2020 {
				r.mark(strconv.Itoa(i))
			}
		}
	}
	if least := *cmp.Or(n.MinContains, new(1)); found < least {
		r.fail(&ContainsCount{found, "at least", least})
	} else if n.MaxContains != nil && found > *n.MaxContains {
		r.fail(&ContainsCount{found, "at most", *n.MaxContains})
	}
}

func (c *checker) applyToUnevaluated(n *node, value any, r *result) {
	if object, ok := value.(map[string]any); ok && n.unevaluatedProperty != nil {
		for _, name := range c.sortedNames(object) {
			if !r.evaluated[name] && c.wantsMore(r) {
				c.applyToPart(n.unevaluatedProperty, name, object[name], r)
			}
		}
	}
	if array, ok := value.([]any); ok && n.unevaluatedItem != nil && c.spend(len(array)/4) {
		for i, item := range array {
			if index := strconv.Itoa(i); !r.evaluated[index] && c.wantsMore(r) {
				c.applyToPart(n.unevaluatedItem, index, item, r)
			}
		}
	}
}
