package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestRoutesKeepTheirPromise(t *testing.T) {
	t.Parallel()
	checkRecord(t, "routes.txt", describeRoutes(t, hosttest.Start(t).Get("/openapi.json").Body))
}

// routeSurvey describes an OpenAPI document by what travels on the wire, however its schemas are named or composed.
type routeSurvey struct {
	*survey
	t        *testing.T
	document gjson.Result
}

var pathParameter = regexp.MustCompile(`\{[^}]*\}`)

func describeRoutes(t *testing.T, document string) describer {
	if !gjson.Valid(document) {
		t.Fatalf("the document is not JSON: %s", document)
	}
	return func(s *survey) {
		r := routeSurvey{s, t, gjson.Parse(document)}
		for path, item := range r.document.Get("paths").Map() {
			item = r.resolve(item)
			for _, method := range []string{"get", "head", "post", "put", "patch", "delete", "options"} {
				if operation := item.Get(method); operation.Exists() {
					route := strings.ToUpper(method) + " " + pathParameter.ReplaceAllString(path, "{}")
					r.request(route, operation, item.Get("parameters").Array())
					r.replies(route, operation)
				}
			}
		}
	}
}

func (r routeSurvey) request(route string, operation gjson.Result, sharedParameters []gjson.Result) {
	requires := route + " requires"
	r.add(requires, atMost)
	// Whoever has a permission is an operator, so a route may go from the first to the second.
	if needs := operation.Get("x-permission").Str; strings.Contains(needs, ":") {
		r.add(requires, atMost, needs, "operator")
	} else if needs != "" && needs != "none" {
		r.add(requires, atMost, needs)
	}
	for _, parameter := range append(sharedParameters, operation.Get("parameters").Array()...) {
		if parameter = r.resolve(parameter); parameter.Get("in").Str == "path" {
			continue
		}
		// A parameter is text on the wire, so its schema's type is left out.
		name := parameter.Get("in").Str + " " + parameter.Get("name").Str
		r.add(route+" "+name, atLeast)
		r.acceptedValues(route+" "+name, r.flatten(parameter.Get("schema"), nil))
		if parameter.Get("required").Bool() {
			r.add(requires, atMost, name)
		}
	}
	body := r.resolve(operation.Get("requestBody"))
	if body.Get("required").Bool() {
		r.add(requires, atMost, "body")
	}
	for mediaType, content := range body.Get("content").Map() {
		r.requestValue(withMediaType(route+" body", mediaType), content.Get("schema"), nil)
	}
}

func (r routeSurvey) replies(route string, operation gjson.Result) {
	for status, response := range operation.Get("responses").Map() {
		subject := route + " " + status
		if status == "default" {
			subject = "error" // All routes share one shape of error, which is recorded once.
		}
		r.add(subject, atLeast)
		for mediaType, media := range r.resolve(response).Get("content").Map() {
			r.replyValue(withMediaType(subject+" reply", mediaType), media.Get("schema"), false, nil)
		}
	}
}

func withMediaType(subject, mediaType string) string {
	return strings.TrimSuffix(subject+" "+mediaType, " application/json")
}

// requestValue describes a value that a program sends. refs are the references that led to it.
func (r routeSurvey) requestValue(subject string, schema gjson.Result, refs []string) {
	s := r.flatten(schema, nil)
	r.add(subject, atLeast, s.types...)
	r.acceptedValues(subject, s)
	if slices.Contains(s.types, "object") {
		r.add(subject+" requires", atMost, s.required...)
	}
	for step, child := range r.children(s, refs) {
		if r.wanted(subject + step) {
			r.requestValue(subject+step, child, slices.Concat(refs, s.refs))
		}
	}
}

// acceptedValues records an enum. The host checks many values that its document does not list,
// so an enum that appears later is taken as better documentation, and only one that shrinks is a break.
func (r routeSurvey) acceptedValues(subject string, s shape) {
	if r.earlier != nil || !slices.Contains(s.enum, anything) {
		r.add(subject+" accepts", atLeast, s.enum...)
	}
}

// replyValue describes a value that a program receives. refs are the references that led to it.
func (r routeSurvey) replyValue(subject string, schema gjson.Result, optional bool, refs []string) {
	s := r.flatten(schema, nil)
	// The types are spelled out, since any JSON does not include absence.
	r.add(subject, atMost, intersect(s.types, []string{"array", "boolean", "integer", "null", "number", "object", "string"})...)
	if optional {
		r.add(subject, atMost, "absent")
	}
	for step, child := range r.children(s, refs) {
		key, isKey := strings.CutPrefix(step, ".")
		// Nothing is promised of the elements of a free-form list or map, which may gain a schema.
		freeForm := !isKey && slices.Contains(r.flatten(child, nil).types, anything)
		if r.wanted(subject+step) && !freeForm {
			r.replyValue(subject+step, child, isKey && !slices.Contains(s.required, key), slices.Concat(refs, s.refs))
		}
	}
}

// children returns the schemas inside a shape. A new record follows a recursive schema twice, so that it
// covers the recursion itself. A check needs no such limit, since it goes only as deep as the record.
func (r routeSurvey) children(s shape, refs []string) map[string]gjson.Result {
	for _, ref := range s.refs {
		if first := slices.Index(refs, ref); r.earlier == nil && first >= 0 && slices.Contains(refs[first+1:], ref) {
			return nil
		}
	}
	if slices.Contains(s.types, "object") && len(s.children) == 0 {
		s.children["{}"] = gjson.Parse("true")
	}
	if slices.Contains(s.types, "array") && !s.children["[]"].Exists() {
		s.children["[]"] = gjson.Parse("true")
	}
	return s.children
}

// shape is a schema with its $ref, allOf, anyOf and oneOf worked out.
type shape struct {
	types, enum, required []string
	// children has the schemas one level down: ".key" for a property, "[]" for a list's items and "{}" for a map's values.
	children map[string]gjson.Result
	// refs are the references that were followed.
	refs []string
}

// flatten works out a schema's shape. following are the references being followed at this level.
func (r routeSurvey) flatten(schema gjson.Result, following []string) shape {
	s := ownShape(schema)
	if ref := schema.Get("$ref").Str; ref != "" && !slices.Contains(following, ref) {
		s.refs = []string{ref}
		s = both(s, r.flatten(r.lookUp(ref), append(slices.Clip(following), ref)))
	}
	for _, part := range schema.Get("allOf").Array() {
		s = both(s, r.flatten(part, following))
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		if options := schema.Get(keyword).Array(); len(options) > 0 {
			choice := r.flatten(options[0], following)
			for _, option := range options[1:] {
				choice = either(choice, r.flatten(option, following))
			}
			s = both(s, choice)
		}
	}
	if schema.Get("nullable").Bool() {
		s.types = append(s.types, "null")
	}
	return s
}

// ownShape reads the keywords of a schema that involve no other schema at the same level.
func ownShape(schema gjson.Result) shape {
	list := func(keyword string, otherwise ...string) (values []string) {
		if !schema.Get(keyword).Exists() {
			return otherwise
		}
		for _, value := range schema.Get(keyword).Array() {
			values = append(values, value.String())
		}
		return values
	}
	s := shape{types: list("type", anything), enum: list("enum", list("const", anything)...), required: list("required"), children: map[string]gjson.Result{}}
	if slices.Contains(s.types, "number") {
		s.types = append(s.types, "integer")
	}
	for name, property := range schema.Get("properties").Map() {
		s.children["."+name] = property
	}
	for step, keyword := range map[string]string{"[]": "items", "{}": "additionalProperties"} {
		if child := schema.Get(keyword); child.IsObject() {
			s.children[step] = child
		}
	}
	return s
}

// both returns the shape of the values that match a and b.
func both(a, b shape) shape {
	return shape{intersect(a.types, b.types), intersect(a.enum, b.enum), slices.Concat(a.required, b.required), merge("allOf", a, b), slices.Concat(a.refs, b.refs)}
}

// either returns the shape of the values that match a or b.
func either(a, b shape) shape {
	required := intersect(a.required, b.required)
	// An option that is no object, such as null, says nothing about keys.
	if len(intersect(a.types, []string{"object"})) == 0 {
		required = b.required
	} else if len(intersect(b.types, []string{"object"})) == 0 {
		required = a.required
	}
	return shape{slices.Concat(a.types, b.types), slices.Concat(a.enum, b.enum), required, merge("anyOf", a, b), slices.Concat(a.refs, b.refs)}
}

func intersect(a, b []string) []string {
	if slices.Contains(a, anything) {
		return b
	} else if slices.Contains(b, anything) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), func(value string) bool { return !slices.Contains(b, value) })
}

// merge returns the children of two shapes. A child that both have is combined with the keyword.
func merge(keyword string, a, b shape) map[string]gjson.Result {
	for step, child := range b.children {
		if other, shared := a.children[step]; shared {
			child = gjson.Parse(fmt.Sprintf(`{%q:[%s,%s]}`, keyword, other.Raw, child.Raw))
		}
		a.children[step] = child
	}
	return a.children
}

// resolve follows the $ref of a path, a parameter, a body or a response.
func (r routeSurvey) resolve(value gjson.Result) gjson.Result {
	if ref := value.Get("$ref").Str; ref != "" {
		return r.resolve(r.lookUp(ref))
	}
	return value
}

func (r routeSurvey) lookUp(ref string) gjson.Result {
	value := r.document
	for name := range strings.SplitSeq(strings.TrimPrefix(ref, "#/"), "/") {
		value = value.Get(gjson.Escape(strings.NewReplacer("~1", "/", "~0", "~").Replace(name)))
	}
	if !value.Exists() {
		r.t.Fatalf("the document has nothing at %s", ref)
	}
	return value
}

// sampleDocument has the given paths, and some named schemas. Single quotes stand for double ones, and @ for a $ref's prefix.
func sampleDocument(paths string) string {
	return strings.NewReplacer("'", `"`, "@", "#/components/schemas/").Replace(`{'paths':{` + paths + `},'components':{
		'responses':{'fault':{'content':{'application/json':{'schema':{'$ref':'@A'}}}}},
		'parameters':{'q':{'in':'query','name':'q'}},
		'schemas':{
			'A':{'type':'object','properties':{'a':{'type':'string'}},'required':['a']},
			'B':{'type':'object','properties':{'b':{'type':'string'}},'required':['b']},
			'Loop':{'allOf':[{'$ref':'@Loop'},{'$ref':'@A'}]},
			'Node':{'type':'object','properties':{'a':{'type':'string'},'next':{'$ref':'@Node'}}},
			'Twin':{'type':'object','properties':{'a':{'type':'string'},'next':{'$ref':'@Twin'}}},
			'Leaf':{'type':'object','properties':{'next':{'$ref':'@Leaf'}}}}}}`)
}

func TestTheRouteCheckerTellsBreakingFromHarmless(t *testing.T) {
	post := func(operation string) string { return `'/x':{'post':{` + operation + `}}` }
	content := func(schema string) string { return `'content':{'application/json':{'schema':` + schema + `}}` }
	body := func(schema string) string { return post(`'requestBody':{` + content(schema) + `}`) }
	reply := func(schema string) string { return post(`'responses':{'200':{` + content(schema) + `}}`) }
	optional := func(a string) string { return `{'type':'object','properties':{'a':` + a + `}}` }
	required := func(a string) string { return `{'type':'object','properties':{'a':` + a + `},'required':['a']}` }
	node := func(next string) string {
		return `{'type':'object','properties':{'a':{'type':'string'},'next':` + next + `}}`
	}
	const (
		text, integer, number = `{'type':'string'}`, `{'type':'integer'}`, `{'type':'number'}`
		nullable              = `{'type':['null','string']}`
		refA, refB, refNode   = `{'$ref':'@A'}`, `{'$ref':'@B'}`, `{'$ref':'@Node'}`
		aAndB, aOrB, aOrNull  = `{'allOf':[` + refA + `,` + refB + `]}`, `{'oneOf':[` + refA + `,` + refB + `]}`, `{'anyOf':[{'type':'null'},` + refA + `]}`
		query                 = `'parameters':[{'in':'query','name':'q'}]`
	)
	for _, c := range []struct{ name, before, after, breaks string }{
		{"route added", post(``), post(``) + `,'/y':{'get':{}}`, harmless},
		{"path parameter renamed", `'/x/{id}':{'get':{}}`, `'/x/{key}':{'get':{'parameters':[{'in':'path','name':'key','required':true}]}}`, harmless},
		{"query parameter moves to the path item", post(query), `'/x':{'parameters':[{'$ref':'#/components/parameters/q'}],'post':{}}`, harmless},
		{"permission dropped", post(`'x-permission':'a:read'`), post(`'x-permission':'operator'`), harmless},
		{"method changed", post(``), `'/x':{'put':{}}`, "POST /x requires"},
		{"permission changed", post(`'x-permission':'a:read'`), post(`'x-permission':'a:write'`), "POST /x requires"},
		{"open route needs a token", post(`'x-permission':'none'`), post(`'x-permission':'operator'`), "POST /x requires"},
		{"status changed", post(`'responses':{'200':{}}`), post(`'responses':{'201':{}}`), "POST /x 200"},
		{"query parameter removed", post(query), post(``), "POST /x query q"},
		{"query parameter becomes required", post(query), post(`'parameters':[{'in':'query','name':'q','required':true}]`), "POST /x requires"},
		{"body becomes required", post(``), post(`'requestBody':{'required':true}`), "POST /x requires"},
		{"error loses a key", post(`'responses':{'default':{'$ref':'#/components/responses/fault'}}`), post(`'responses':{'default':{` + content(refB) + `}}`), "error reply.a"},

		{"request schema gains a name", body(required(text)), body(refA), harmless},
		{"request key becomes optional", body(refA), body(optional(text)), harmless},
		{"request key accepts null", body(required(text)), body(required(nullable)), harmless},
		{"request key accepts fractions", body(required(integer)), body(required(number)), harmless},
		{"request gains an alternative", body(refA), body(aOrB), harmless},
		{"optional object with required keys added", body(refA), body(`{'$ref':'@A','properties':{'new':` + refB + `}}`), harmless},
		{"request enum documented", body(text), body(`{'type':'string','enum':['x']}`), harmless},
		{"request enum dropped", body(`{'type':'string','enum':['x']}`), body(text), harmless},
		{"request enum shrinks", body(`{'enum':['x','y']}`), body(`{'enum':['x']}`), "POST /x body accepts"},
		{"request key becomes required", body(optional(text)), body(refA), "POST /x body requires"},
		{"required key added through allOf", body(refA), body(aAndB), "POST /x body requires"},
		{"request key removed", body(aAndB), body(refA), "POST /x body.b"},
		{"request key refuses null", body(required(nullable)), body(refA), "POST /x body.a"},
		{"request key changes type", body(refA), body(required(integer)), "POST /x body.a"},
		{"free-form request map narrows", body(`{'type':'object'}`), body(`{'type':'object','additionalProperties':` + text + `}`), "POST /x body{}"},

		{"reply schema gains a name", reply(required(text)), reply(refA), harmless},
		{"reply gains a key through allOf", reply(refA), reply(aAndB), harmless},
		{"reply key is always present", reply(optional(nullable)), reply(refA), harmless},
		{"reply key is always whole", reply(required(number)), reply(required(integer)), harmless},
		{"nullable spelled with anyOf", reply(`{'type':['object','null'],'properties':{'a':` + text + `},'required':['a']}`), reply(aOrNull), harmless},
		{"free-form reply gains a schema", reply(required(`{'type':'object','additionalProperties':true}`)), reply(required(refB)), harmless},
		{"any JSON gains a type", reply(required(`{}`)), reply(refA), harmless},
		{"reply key removed", reply(aAndB), reply(refB), "POST /x 200 reply.a"},
		{"optional reply key removed", reply(optional(text)), reply(refB), "POST /x 200 reply.a"},
		{"reply key changes type", reply(refA), reply(required(integer)), "POST /x 200 reply.a"},
		{"reply key becomes nullable", reply(refA), reply(required(nullable)), "POST /x 200 reply.a"},
		{"reply key is marked nullable", reply(refA), reply(required(`{'type':'string','nullable':true}`)), "POST /x 200 reply.a"},
		{"reply becomes nullable through anyOf", reply(refA), reply(aOrNull), "POST /x 200 reply"},
		{"reply key becomes optional", reply(refA), reply(optional(text)), "POST /x 200 reply.a"},
		{"key of any JSON becomes optional", reply(required(`{}`)), reply(optional(`{}`)), "POST /x 200 reply.a"},
		{"reply gains an alternative", reply(refA), reply(aOrB), "POST /x 200 reply.a"},
		{"list item loses a key", reply(`{'type':'array','items':` + refA + `}`), reply(`{'type':'array','items':` + refB + `}`), "POST /x 200 reply[].a"},

		{"recursive schema renamed", reply(refNode), reply(`{'$ref':'@Twin'}`), harmless},
		{"recursion starts earlier", reply(node(node(refNode))), reply(refNode), harmless},
		{"schema includes itself", body(refA), body(`{'$ref':'@Loop'}`), harmless},
		{"nested node loses a key", reply(refNode), reply(node(`{'$ref':'@Leaf'}`)), "POST /x 200 reply.next.a"},
	} {
		t.Run(c.name, func(t *testing.T) {
			checkChange(t, describeRoutes(t, sampleDocument(c.before)), describeRoutes(t, sampleDocument(c.after)), c.breaks)
		})
	}
}
