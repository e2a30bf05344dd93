package catalog

import (
	"fmt"
	"strings"
	"testing"
)

func wantSkipped(t *testing.T, document, reason string) {
	t.Helper()
	if toolset := read(t, document); len(toolset.Operations) > 0 || !strings.Contains(toolset.Skipped[0].Reason, reason) {
		t.Errorf("%.200s: %d operations, and skipped %v; want %q", document, len(toolset.Operations), toolset.Skipped, reason)
	}
}

func TestADeclarationThatIsNotUnderstoodSkipsItsOperation(t *testing.T) {
	const valid = "{version: 1, enabled: true}"
	declared := func(more string) string {
		return "paths: {/a: {post: {x-agent-capability: {version: 1, enabled: true, " + more + "}}}}"
	}
	for document, reason := range map[string]string{
		declared("approval: {require: true}"):             `"approval.require"; write approval.required`,
		declared("approvals: {required: true}"):           `"approvals"; write approval`,
		declared("Risk: {level: high}"):                   "write risk",
		declared("risk: {lvl: high}"):                     "the keys there are level",
		declared("risk: {level: ''}"):                     "low, medium or high",
		declared("x-approval: {required: true}"):          "write approval",
		declared("needs_confirmation: true"):              "unknown key",
		declared("execution: {read_only: false}"):         "write execution.readonly",
		declared("approval: {$ref: '#/a'}"):               "approval.$ref",
		declared("approval: null"):                        "approval as an object",
		declared("audit: {sensitive: 'yes'}"):             "audit.sensitive as true or false",
		declared("guidance: {approval: {required: 1}}"):   "under guidance",
		"paths: {/a: {post: {x-agent-capability: null}}}": "version: 1",

		"paths: {/a: {post: {X-Agent-Capability: " + valid + "}}, /b: {get: {}}}":              "write x-agent-capability",
		"paths: {/a: {post: {x_agent_capabilty: " + valid + "}}}":                              "write x-agent-capability",
		"paths: {/a: {post: {agent-capability: " + valid + "}}}":                               "write x-agent-capability",
		"paths: {/a: {x-agent-capability: " + valid + ", post: {}}, /b: {get: {}}}":            "on its path",
		"paths: {/a: {post: {}}}\nx-agent-capability: " + valid:                                "at the top",
		"paths: {/a: {post: {}}}\ninfo: {x-agent-capabilities: " + valid + "}":                 `under "info"`,
		"paths: {/a: {post: {}}, x-agent-capability: " + valid + "}":                           `under "paths"`,
		"paths: {/a: {post: {}}}\ntags: [{x-agent-capability: " + valid + "}]":                 "on a tag",
		"paths: {/a: {post: {responses: {x-agent-capability: " + valid + "}}}}":                "under its responses",
		"paths: {/a: {post: {$ref: '#/a', x-agent-capability: " + valid + "}}}\na: {}":         "beside a $ref",
		"paths: {/a: {post: {x-agent-capability: " + valid + ", approval: {required: true}}}}": "move it inside",
	} {
		wantSkipped(t, document, reason)
	}
	operation := only(t, declared(`scope: a, subject: {required: true}, audit: {sensitive: true}, x-team: b, guidance: {returns: c, examples: [{id: 1}]},
  approval: {required: true, prompt: d}, execution: {idempotent: true, timeout_ms: 9, rate_limit: {count: 3, window: 1m}}`))
	if !operation.Approval {
		t.Errorf("got %+v", operation)
	}
}

func TestAConstraintThatIsNotUnderstoodSkipsItsOperation(t *testing.T) {
	chain := "S40: {}, Self: {allOf: [" + ref("Self") + "]}, Money: {properties: {cents: {maxmum: 5}}}"
	for i := range 40 {
		chain += fmt.Sprintf(", S%d: {allOf: [%s, %[2]s]}", i, ref(fmt.Sprint("S", i+1)))
	}
	for schema, reason := range map[string]string{
		`{properties: {amount: {maximum: "1200.5"}}}`: "its schema at amount must give maximum as a number",
		"{properties: {amount: {required: true}}}":    "required as a list",
		"{properties: {amount: number}}":              "at amount must be an object",
		"{properties: [amount]}":                      "properties as an object",
		"{required: amount}":                          "required as a list",
		"{maximum: null}":                             "maximum as a number",
		"{exclusiveMaximum: '5'}":                     "exclusiveMaximum",
		"{maxLength: -1}":                             "whole number",
		"{multipleOf: 0}":                             "above 0",
		"{uniqueItems: 'true'}":                       "true or false",
		"{additionalProperties: 'false'}":             "as a schema",
		"{items: [{type: string}]}":                   "as a schema",
		"{enum: a}":                                   "enum as a list",
		"{oneOf: {type: string}}":                     "oneOf as a list",
		"{type: int}":                                 "must give type",
		"{dependentRequired: {a: b}}":                 "dependentRequired",
		"{dependencies: {a: [b]}}":                    "not supported",
		"{$dynamicRef: '#a'}":                         "not supported",
		"{max_length: 5}":                             "write maxLength",
		"{max: 5}":                                    "write maximum",
		"{pattern: 'a(?!b)'}":                         "lookaround",
		"{pattern: '^(?!a)b|c'}":                      "lookaround",
		"{patternProperties: {'^(?=x)': {}}}":         "lookaround",
		"{items: " + ref("Money") + "}":               `at Money.cents has the unknown key "maxmum"`,
		ref("Self"):                                   "includes itself",
		ref("S0"):                                     "in a row",
		"{enum: [" + strings.Repeat("abcdefg, ", 20_000) + "]}": "too large to check",
	} {
		wantSkipped(t, withBody("3.1.0", schema, chain), reason)
	}
	for operation, reason := range map[string]string{
		"parameters: [{name: n, in: query, maximum: 5}]":                          `"maximum" outside its schema`,
		"parameters: [{name: n, in: query, required: 'true'}]":                    "required as true or false",
		"parameters: [{name: n, in: query, Schema: {maximum: 5}}]":                "write schema",
		"parameters: [{name: n, in: query, schema: integer}]":                     "must be an object",
		"parameters: {name: n, in: query}":                                        "must be a list",
		"requestBody: {required: [n], content: {application/json: {}}}":           "required as true or false",
		"requestBody: {content: {application/json: {shema: {}}}}":                 "write schema",
		"requestBody: {content: {application/json: {properties: {n: {}}}}}":       "outside its schema",
		"requestBody: {schema: {required: [n]}, content: {application/json: {}}}": "under its media type",
	} {
		wantSkipped(t, "paths: {/a: {post: {"+operation+"}}}", reason)
	}
}

func TestASchemaOverItsBudgetLosesNoConstraint(t *testing.T) {
	fields := func(count int, description string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, "p%d: {maximum: 5, description: '%s'}, ", i, description)
		}
		return "{properties: {" + text.String() + "}}"
	}
	components := "Wordy: " + fields(200, strings.Repeat("word ", 190)) + ", Huge: " + fields(8000, "")
	operation := only(t, withBody("3.1.0", "{properties: {wordy: "+ref("Wordy")+", huge: "+ref("Huge")+"}}", components))
	validates(t, operation, true, `{"body":{"wordy":{"p199":5}}}`)
	validates(t, operation, false, `{"body":{"wordy":{"p199":6}}}`, `{"body":{"huge":{"p1":6}}}`)
	wantSkipped(t, withBody("3.1.0", "{not: "+ref("Huge")+"}", components), "too large to check")
}
