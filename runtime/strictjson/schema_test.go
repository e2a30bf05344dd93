package strictjson

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

func TestSchema(t *testing.T) {
	type embedded struct {
		At time.Time `json:"at"`
	}
	type sample struct {
		Zebra string `json:"zebra" jsonschema:"It stays first."`
		ID    int64  `json:"id,string"`
		embedded
		Tags   []string        `json:"tags,omitempty"`
		On     *bool           `json:"on,omitzero"`
		Counts map[string]int  `json:"counts,omitempty"`
		First  json.RawMessage `json:"first,omitempty" jsonschema:"Only the first."`
		Second json.RawMessage `json:"second,omitempty"`
		Hidden string          `json:"-"`
	}
	const start = `{"type":"object","properties":{"zebra":{"type":"string","description":"It stays first."},"id":{"type":"string"},"at":{"type":"string"},`
	const end = `"counts":{"type":"object","additionalProperties":{"type":"integer"}},"first":{"type":"object","description":"Only the first."},` +
		`"second":{"type":"object"}},"required":["zebra","id","at"],"additionalProperties":false}`
	for nullable, middle := range map[bool]string{
		false: `"tags":{"type":"array","items":{"type":"string"}},"on":{"type":"boolean"},`,
		true:  `"tags":{"type":["null","array"],"items":{"type":"string"}},"on":{"type":["null","boolean"]},`,
	} {
		got, err := json.Marshal(SchemaOptions{Nullable: nullable, Raw: Schema{Type: "object"}}.Describe(reflect.TypeFor[sample]()))
		if want := start + middle + end; err != nil || string(got) != want {
			t.Errorf("nullable %v: %v\n got %s\nwant %s", nullable, err, got, want)
		}
	}
}
