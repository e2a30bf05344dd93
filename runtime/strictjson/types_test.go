package strictjson

import (
	"errors"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

func TestAWrongTypeSaysWhatWasExpected(t *testing.T) {
	type values struct {
		ID     int64                `json:"id,string"`
		Port   uint16               `json:"port"`
		Count  int                  `json:"count"`
		At     *time.Time           `json:"at"`
		Data   []byte               `json:"data"`
		Open   map[string]any       `json:"open"`
		Lists  map[string][]string  `json:"lists"`
		Nested []struct{ On *bool } `json:"nested"`
		Texts  map[string]*string   `json:"texts"`
	}
	for _, c := range []struct{ input, field, says string }{
		{`{"id": 7}`, "id", "a whole number in quotes"},
		{`{"port": "80"}`, "port", "a whole number, without quotes or a point"},
		{`{"port": 70000}`, "port", "a whole number from 0 to 65535"},
		{`{"port": -1}`, "port", "a whole number from 0 to 65535"},
		{`{"port": 1e3}`, "port", "a whole number, written out in digits"},
		{`{"count": 1.5}`, "count", "a whole number, without quotes or a point"},
		{`{"count": true}`, "count", "a whole number, without quotes or a point"},
		{`{"count": 99999999999999999999}`, "count", "a whole number of at most 18 digits"},
		{`{"at": "tomorrow"}`, "at", `a time in quotes, such as "2030-01-31T09:00:00Z"`},
		{`{"data": [1]}`, "data", "a string in base64"},
		{`{"open": {"a": 1e999}}`, "open.a", "a number from -1e308 to 1e308"},
		{`{"open": []}`, "open", "an object"},
		{`{"lists": {"a": "x"}}`, "lists.a", "a list"},
		{`{"lists": {"a": [1]}}`, "lists.a.0", "a string, in quotes"},
		{`{"nested": [{"On": 1}]}`, "nested.0.On", "true or false, without quotes"},
		{`{"texts": {"a": {}}}`, "texts.a", "a string, in quotes"},
	} {
		f, ok := errors.AsType[*fault.Error](Decode([]byte(c.input), &values{}))
		if want := `"` + c.field + `" must be ` + c.says; !ok || f.Field != c.field || f.Message != want {
			t.Errorf("%s: got %+v, want %s", c.input, f, want)
		}
	}
}
