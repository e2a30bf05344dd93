package tool

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type paging struct {
	Limit uint8  `json:"limit,omitempty" min:"1"`
	Title string `json:"title"` // The outer one hides it.
}

type filter struct {
	Field string   `json:"field,omitempty"`
	Any   []filter `json:"any,omitempty"`
}

type colour string

func (colour) JSONSchema() string { return `{"type": "string", "const": "red"}` }

type issue struct {
	paging
	Title   string          `json:"title" jsonschema:"What is \"wrong\"." max:"5"`
	Number  int64           `json:"number,omitzero"`
	Labels  []string        `json:"labels,omitempty" enum:"bug, idea" max:"2"`
	Due     *time.Time      `json:"due"`
	Where   *filter         `json:"where"`
	Parent  *issue          `json:"parent"`
	Costs   map[string]int8 `json:"costs,omitempty"`
	Address netip.Addr      `json:"address,omitzero"`
	Colour  colour          `json:"colour,omitempty"`
	Quoted  int             `json:"quoted,string,omitempty" pattern:"^[0-9]+$"`
	Extra   json.RawMessage `json:"extra,omitempty"`
	Hidden  string          `json:"-"`
}

func TestAStructGivesTheSchemaAndTheDecoding(t *testing.T) {
	var got issue
	tools := Set{New(sdk.Operation{Name: "file"}, func(_ *sdk.Call, arguments issue) (sdk.ToolResult, error) {
		got = arguments
		return JSON("<filed>")
	})}
	text := testenv.Must(tools.List(nil))(t).Operations[0].Schema
	if want := `{"type":"object","properties":{"limit":{"type":"integer","minimum":1,"maximum":255},"title":{"type":"string","description":"What is \"wrong\".",`; !strings.HasPrefix(text, want) {
		t.Errorf("the schema is %s", text)
	}
	compiler := jsonschema.NewCompiler()
	testenv.Check(t, compiler.AddResource("urn:issue", testenv.Must(jsonschema.UnmarshalJSON(strings.NewReader(text)))(t)))
	schema := testenv.Must(compiler.Compile("urn:issue"))(t)
	for members, fits := range map[string]bool{
		``: true, `,"limit":5.0,"number":9007199254740993`: true, `,"labels":["idea"],"due":"2030-01-02T03:04:05Z"`: true,
		`,"where":{"any":[{"any":[{"field":"a"}]}]}`: true, `,"parent":{"title":"b"}`: true, `,"costs":{"a":-128}`: true,
		`,"address":"127.0.0.1","colour":"red","quoted":"12","extra":[null]`: true,

		`,"limit":0`: false, `,"limit":256`: false, `,"number":1.5`: false, `,"labels":["x"]`: false, `,"labels":["bug","bug","bug"]`: false,
		`,"where":{"any":[{"any":[{"feld":"a"}]}]}`: false, `,"parent":{}`: false, `,"parent":{"title":"too long"}`: false, `,"costs":{"a":128}`: false,
		`,"colour":"blue"`: false, `,"quoted":12`: false, `,"Hidden":"x"`: false, `,"TITLE":"x"`: false,
	} {
		arguments := `{"title":"a"` + members + `}`
		if err := schema.Validate(testenv.Must(jsonschema.UnmarshalJSON(strings.NewReader(arguments)))(t)); (err == nil) != fits {
			t.Errorf("%s: %v", arguments, err)
		}
		if result, err := tools.Invoke(nil, sdk.Invocation{Name: "file", Arguments: arguments}); fits && (err != nil || got.Title != "a" || result.Text != `"<filed>"`) {
			t.Errorf("%s fits the schema, and gave %+v, %v", arguments, got, err)
		}
	}
	_, err := tools.Invoke(nil, sdk.Invocation{Name: "file", Arguments: `{"limit":5e0,"number":9007199254740993}`})
	if err != nil || got.Limit != 5 || got.Number != 9007199254740993 {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := tools.Invoke(nil, sdk.Invocation{Name: "file", Arguments: `{"due":"soon"}`}); sdk.ErrorOf(err).Code != "invalid" {
		t.Errorf("arguments that cannot be decoded: %v", err)
	}
	if _, err := tools.Invoke(nil, sdk.Invocation{Name: "other", Arguments: `{}`}); !sdk.ErrorOf(err).Permanent {
		t.Errorf("an unknown operation: %v", err)
	}
}

func TestAStructWithoutASchemaIsSkippedWithTheReason(t *testing.T) {
	with := func(value any, tag reflect.StructTag) reflect.Type {
		return reflect.StructOf([]reflect.StructField{{Name: "A", Type: reflect.TypeOf(value), Tag: tag}, {Name: "B", Type: reflect.TypeFor[int]()}})
	}
	for reason, arguments := range map[string]reflect.Type{
		"must be a struct":                 reflect.TypeFor[string](),
		"the field A: chan int has no":     with(make(chan int), ""),
		"map[int]int has no":               with(map[int]int{}, ""),
		"give it the method JSONSchema":    with(big.Int{}, ""),
		"two fields":                       with(0, `json:"B"`),
		"the tag min must be a number":     with(0, `min:"few"`),
		"the tag max must be a number, on": with(true, `max:"1"`),
		"only for a text":                  with(0, `pattern:"a"`),
		`and has "x"`:                      with(0, `enum:"1,x"`),
		"no tag maximum; write max":        with(0, `maximum:"1"`),
	} {
		toolset := testenv.Must(Set{{arguments: arguments}}.List(nil))(t)
		if len(toolset.Operations) > 0 || !strings.Contains(toolset.Skipped[0].Reason, reason) {
			t.Errorf("got %+v, want %q", toolset, reason)
		}
	}
}

func TestRespellingKeepsANumbersValue(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		text := fmt.Sprintf("%d.%d0e%d", random.IntN(400)-200, random.IntN(20), random.IntN(12)-4)
		plain := string(wholeNumber(json.Number(text)))
		before, _ := new(big.Rat).SetString(text)
		if after, ok := new(big.Rat).SetString(plain); !ok || before.Cmp(after) != 0 || before.IsInt() && plain != before.Num().String() {
			t.Fatalf("%s became %s", text, plain)
		}
	}
}

func TestPathAndAnswer(t *testing.T) {
	if got := Path("/raw/{path}/v{n}.txt", "a/b {c}?", "7"); got != "/raw/a%2Fb%20%7Bc%7D%3F/v7.txt" {
		t.Errorf("the path is %s", got)
	}
	for status, want := range map[int]string{200: "{x false} <nil>", 303: "{HTTP 303\nx false} <nil>", 307: "{HTTP 307\nx true} <nil>", 404: "{HTTP 404\nx true} <nil>"} {
		if got := fmt.Sprint(Answer(sdk.Response{Status: status, Body: []byte("x")}, nil)); got != want {
			t.Errorf("%d: got %q", status, got)
		}
	}
	if _, err := Answer(sdk.Response{Status: 502}, nil); sdk.ErrorOf(err).Code != "uncertain" {
		t.Errorf("502: got %v", err)
	}
}
