package catalog

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func TestABoundOfAnotherTypeHasItsEvidentMeaning(t *testing.T) {
	for _, test := range []struct {
		schema         string
		valid, invalid []string
	}{
		{"{type: string, maximum: 5}", []string{`"5"`, `"4.99"`, `"005.0"`, `"abcde"`}, []string{`"6"`, `"5.01"`, `"900"`, `" +9"`, `"9e9"`, `"1,000"`, `"abcdef"`}},
		{"{type: [string, 'null'], minimum: 2}", []string{`"2"`, `"ab"`, `null`}, []string{`"1.9"`, `"-3"`, `"a"`}},
		{"{type: number, maxLength: 2}", []string{`99`, `-99.5`}, []string{`100`, `-100`}},
		{"{type: integer, minLength: 2, maxLength: 10000, pattern: '^[0-9]+$'}", []string{`1`, `12345678901`}, nil},
		{`{type: number, pattern: '^(\d{1,3})(\.\d{1,2})?$'}`, []string{`999.99`}, []string{`1000`, `-1`}},
		{"{type: array, maximum: 2, allOf: [{minItems: 1}]}", []string{`[1,2]`}, []string{`[1,1,1]`, `[3]`, `[]`}},
		{"{type: array, maxLength: 2}", []string{`["ab"]`}, []string{`[1,1,1]`, `["abc"]`}},
		{"{allOf: [" + ref("Text") + "], maximum: 5}", []string{`"5"`}, []string{`"6"`}},
		{"{type: [string, number], maximum: 5}", []string{`"5"`, `5`}, []string{`"6"`, `6`}},
		{"{type: boolean, maxLength: 1}", []string{`true`}, nil},
	} {
		operation := only(t, withBody("3.1.0", test.schema, "Text: {type: string}"))
		for want, values := range map[bool][]string{true: test.valid, false: test.invalid} {
			for _, value := range values {
				validates(t, operation, want, `{"body":`+value+`}`)
			}
		}
	}
}

func TestANumeralIsBoundedLikeItsNumber(t *testing.T) {
	random := rand.New(rand.NewPCG(13, 6))
	for range 20 {
		low := random.IntN(1200)
		high := low + 8 + random.IntN(1200)
		operation := only(t, withBody("3.1.0", fmt.Sprintf("{type: string, minimum: %d, maximum: %d}", low, high), ""))
		for _, tenths := range []int{10*low - 1, 10 * low, 10 * high, 10*high + 1, random.IntN(30_000), random.IntN(30_000)} {
			validates(t, operation, 10*low <= tenths && tenths <= 10*high, fmt.Sprintf(`{"body":"%.1f"}`, float64(tenths)/10))
		}
	}
}

func TestARuleWithNoEvidentMeaningSkipsItsOperation(t *testing.T) {
	for schema, reason := range map[string]string{
		"{type: number, maxValue: 5}":            "write maximum",
		"{type: number, le: 5}":                  "write maximum",
		"{type: number, gt: 5}":                  "write exclusiveMinimum",
		"{type: number, maxAmount: 5}":           "unknown key",
		"{type: number, exclusiveMaximum: true}": "no maximum",
		"{type: string, maximum: 5.5}":           "does not apply",
		"{type: string, exclusiveMaximum: 5}":    "does not apply",
		"{type: integer, pattern: '^[1-5]$'}":    "does not apply",
	} {
		wantSkipped(t, withBody("3.1.0", schema, ""), reason)
	}
	const declared = "paths: {/a: {post: {x-agent-capability: {version: 1, enabled: true%s}%s}}}"
	for _, rule := range []string{"x-agent-approval: {required: true}", "x-approval: true", "x-requires-approval: true", "x-agent: {risk: {level: high}}", "x-risk-level: high"} {
		wantSkipped(t, fmt.Sprintf(declared, "", ", "+rule), "move it inside")
		wantSkipped(t, fmt.Sprintf(declared, ", "+rule, ""), "unknown key")
		wantSkipped(t, "paths: {/a: {post: {"+rule+"}}}", "move it inside")
	}
	for approval, want := range map[string]bool{"{prompt: Sure}": true, "{prompt: Sure, required: false}": false} {
		if got := only(t, fmt.Sprintf(declared, ", approval: "+approval, ", x-agent: {team: a}")).Approval; got != want {
			t.Errorf("approval: %s gives %t", approval, got)
		}
	}
}
