package strictjson

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

type sample struct {
	On    *bool           `json:"on"`
	Name  *string         `json:"name"`
	Extra json.RawMessage `json:"extra"`
}

func TestRefusalsNameTheCause(t *testing.T) {
	for _, c := range []struct{ input, field, says string }{
		{``, "", "empty"},
		{`null`, "", "null"},
		{`[]`, "", "an object"},
		{`{"on":"true"}`, "on", "true or false"},
		{`{"on":1}`, "on", "true or false"},
		{`{"on":null}`, "on", "null"},
		{`{"On":true}`, "On", "not a known key"},
		{`{"on":true,"on":false}`, "on", "twice"},
		{`{"extra":{"a":1,"a":2}}`, "extra.a", "twice"},
		{`{"extra":NaN}`, "extra", "finite"},
		{`{"on":true} {}`, "", "line 1"},
		{"{\n\"on\":true,\n}", "", "line 2"},
		{`{"name":"s3cret`, "name", "too early"},
		{"{\"name\":\"s3cret\xff\"}", "name", "UTF-8"},
		{"{\"name\":\"Caf\xe9\"}", "name", "save it as UTF-8"},
		{"{\x00}\x00", "", "save it as UTF-8"},
		{`{"extra":` + strings.Repeat("[", MaxDepth) + strings.Repeat("]", MaxDepth) + `}`, "", "levels deep"},
	} {
		f, ok := errors.AsType[*fault.Error](Decode([]byte(c.input), &sample{}))
		if !ok || f.Field != c.field || !strings.Contains(f.Message, c.says) || strings.Contains(f.Message, "s3cret") {
			t.Errorf("%q: got %+v, want field %q and %q", c.input, f, c.field, c.says)
		}
	}
}

func TestAcceptsWhatEditorsSave(t *testing.T) {
	var got sample
	err := Decode([]byte("\uFEFF{\r\n\"name\":null,\"extra\":9007199254740993}\r\n"), &got, "name")
	if err != nil || string(got.Extra) != "9007199254740993" {
		t.Fatalf("got %s, %v", got.Extra, err)
	}
}
