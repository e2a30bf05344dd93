package catalog

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestSchemasKeepTheirMeaning(t *testing.T) {
	const components = "Text: {type: string}, Id: {type: integer, readOnly: true}, Base: {properties: {id: {$ref: '#/components/schemas/Id'}}}"
	for _, test := range []struct{ version, schema, good, bad string }{
		{"3.0.3", "{type: string, nullable: true, enum: [a, 1]}", `null "a" "1"`, `"b" 1`},
		{"3.0.3", "{nullable: true, allOf: [" + ref("Text") + "]}", `null "a"`, `1`},
		{"3.0.3", "{type: number, minimum: 1, exclusiveMinimum: true, maximum: 2, exclusiveMaximum: false}", `1.5 2`, `1 3 null`},
		{"3.0.3", "{maximum: 9007199254740993}", `9007199254740993`, `9007199254740994`},
		{"3.0.3", "{required: [id, a], properties: {id: {readOnly: true}}}", `{"a":1}`, `{"id":1}`},
		{"3.0.3", "{allOf: [" + ref("Base") + ", {required: [id, a]}]}", `{"a":1}`, `{}`},
		{"3.0.3", "{type: string, pattern: '^(?!x)'}", `"ax"`, `1 "x"`},
		{"3.0.3", "{pattern: '^(?=.*1)(?!.*--)[a-z1-]+$'}", `"a-1" 5`, `"a" "a--1" "A1"`},
		{"3.0.3", `{pattern: '^[\u00e9\uD83D\uDE00]\\u0041$'}`, `"é\\u0041" "😀\\u0041"`, `"éA"`},
		{"3.0.3", "{pattern: '^[a]{2,1500}$'}", `"aa" "` + strings.Repeat("a", 1500) + `"`, `"a" "` + strings.Repeat("a", 1501) + `"`},
		{"3.0.3", "{pattern: '^a'}", `"ab"`, `"b"`},
		{"3.0.3", "{oneOf: [{type: string, pattern: '^(?=a)'}, {type: string, pattern: '^(?=b)'}]}", `"a"`, `1 "c"`},
		{"3.0.3", "{oneOf: [{type: integer}, {minimum: 5}]}", `1 5.5`, `7`},
		{"3.0.3", "{$ref: '#/components/schemas/Text', maxLength: 1, type: integer}", `"a"`, `"ab" 1`},
		{"3.0.3", "{properties: {$ref: {type: integer}, nullable: {type: string}}, example: {$ref: other.json}}", `{"$ref":1}`, `{"$ref":"a"} {"nullable":1}`},
		{"3.1.0", "{$ref: '#/components/schemas/Text', maxLength: 1}", `"a"`, `"ab" 1`},
		{"3.1.0", "{type: [integer, 'null'], exclusiveMinimum: 1}", `2 null`, `1 "a"`},
		{"3.1.0", "{prefixItems: [{const: a}], items: false}", `["a"]`, `["b"] ["a",1]`},
		{"3.1.0", "{type: object, patternProperties: {'^x': {}}, additionalProperties: false}", `{"x":1}`, `1 {"y":1}`},
	} {
		operation := only(t, withBody(test.version, test.schema, components))
		for want, bodies := range map[bool]string{true: test.good, false: test.bad} {
			for body := range strings.FieldsSeq(bodies) {
				validates(t, operation, want, `{"body":`+body+`}`)
			}
		}
	}
}

// Such a schema overflowed the stack in PrefectHQ/fastmcp#1016.
func TestARecursiveSchemaIsFinite(t *testing.T) {
	operation := only(t, withBody("3.0.3", ref("Comment"), "Comment: {type: object, properties: {text: {type: string}, parent: "+ref("Comment")+"}}"))
	validates(t, operation, true, `{"body":{"parent":{"parent":{"parent":{"text":"a"}}}}}`)
	validates(t, operation, false, `{"body":{"parent":{"parent":{"parent":{"text":1}}}}}`)
	if len(operation.Schema) > 500 {
		t.Errorf("got %s", operation.Schema)
	}
}

func TestReferencesToTheSameValueEnd(t *testing.T) {
	pets := "Pet: {required: [kind], oneOf: [" + ref("Cat") + ", " + ref("Dog") + "]}, " +
		"Cat: {allOf: [" + ref("Pet") + ", {required: [lives]}]}, Dog: {allOf: [" + ref("Pet") + ", {required: [bark]}]}"
	for _, name := range []string{"Pet", "Cat"} {
		operation := only(t, withBody("3.0.3", ref(name), pets))
		validates(t, operation, true, `{"body":{"kind":"cat","lives":9}}`)
		validates(t, operation, false, `{"body":{"kind":"cat"}}`)
	}
	// Each generation keeps the rules of those before it, whichever is converted first.
	animals := "Animal: {required: [name], anyOf: [" + ref("Pet") + "]}, " + strings.Replace(pets, "Pet: {", "Pet: {allOf: ["+ref("Animal")+"], ", 1)
	operation := only(t, withBody("3.0.3", "{properties: {a: "+ref("Animal")+", c: "+ref("Cat")+"}}", animals))
	validates(t, operation, true, `{"body":{"a":{"name":1,"kind":1,"bark":1},"c":{"name":1,"kind":1,"lives":9}}}`)
	validates(t, operation, false, `{"body":{"c":{"name":1,"lives":9}}}`, `{"body":{"c":{"kind":1,"lives":9}}}`)
}

func TestSharedSchemasDoNotMultiply(t *testing.T) {
	var document strings.Builder
	document.WriteString("openapi: 3.1.0\npaths:\n")
	for i := range 1000 {
		fmt.Fprintf(&document, "  /a%d: {post: {requestBody: {content: {application/json: {schema: %s}}}}}\n", i, ref(fmt.Sprint("S", i%100)))
	}
	document.WriteString("components:\n  schemas:\n")
	for i := range 100 {
		fmt.Fprintf(&document, "    S%d:\n      properties:\n        next: {oneOf: [%s, %s]}\n", i, ref(fmt.Sprint("S", (i+1)%100)), ref(fmt.Sprint("S", (i+7)%100)))
		for j := range 20 + 200*(i%2) {
			fmt.Fprintf(&document, "        p%d: {type: integer, minimum: 1, description: %s}\n", j, strings.Repeat("word ", 20))
		}
	}
	toolset, err := Read([]byte(document.String()), shop)
	size := 0
	for _, operation := range toolset.Operations {
		size += len(operation.Schema)
	}
	if err != nil || len(toolset.Operations) != 1000 || size > schemaBudget+1000*200 {
		t.Fatalf("got %d operations in %d bytes, %v", len(toolset.Operations), size, err)
	}
	small, large := toolset.Operations[0], toolset.Operations[1]
	validates(t, small, true, `{"body":{"p1":1}}`)
	validates(t, small, false, `{"body":{"next":{"next":{"next":{"p1":0}}}}}`)
	validates(t, small, false, `{"body":{"p1":0}}`)
	validates(t, large, true, `{"body":{"p219":1}}`)
	validates(t, large, false, `{"body":{"p219":"a"}}`, `{"body":{"p219":0}}`)
}

func TestAnyCarelessSchemaCompilesOrIsSkipped(t *testing.T) {
	keywords := rapid.SampledFrom(strings.Fields(`type enum const title description format pattern nullable readOnly required default example examples
		minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxItems maxContains uniqueItems dependentRequired dependentSchemas
		properties patternProperties additionalProperties unevaluatedProperties propertyNames items prefixItems contains
		allOf anyOf oneOf not if then else discriminator $id $schema $anchor $dynamicRef $defs`))
	leaves := rapid.SampledFrom([]string{"null", "true", "false", "0", "-1", "1.5", "2.0", "1e99999", "string", "file", "'('", "''", "[a, a]", "[string, null]", ref("A"), ref("B")})
	var value func(t *rapid.T, depth int) string
	value = func(t *rapid.T, depth int) string {
		switch kind := rapid.IntRange(0, 3).Draw(t, "kind"); {
		case depth == 3 || depth > 0 && kind < 2:
			return leaves.Draw(t, "leaf")
		case depth > 0 && kind == 2:
			return "[" + value(t, depth+1) + ", " + value(t, depth+1) + "]"
		}
		var members []string
		for _, keyword := range rapid.SliceOfNDistinct(keywords, 0, 6, rapid.ID).Draw(t, "keywords") {
			members = append(members, keyword+": "+value(t, depth+1))
		}
		return "{" + strings.Join(members, ", ") + "}"
	}
	rapid.Check(t, func(t *rapid.T) {
		version := rapid.SampledFrom([]string{"3.0.3", "3.1.0"}).Draw(t, "version")
		toolset := read(t, withBody(version, value(t, 0), "A: "+value(t, 0)+", B: "+value(t, 1)))
		if len(toolset.Operations) == 0 && !strings.HasPrefix(toolset.Skipped[0].Reason, "its schema ") {
			t.Fatalf("got %+v", toolset)
		}
	})
}
