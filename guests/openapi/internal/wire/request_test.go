package wire

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var search = Binding{Method: "GET", Path: "/search", Reserved: []string{"api_key"}, Parameters: []Parameter{
	{In: "query", Name: "user_id", Style: Form, Explode: true},
	{In: "query", Name: "ids", Style: Form},
	{In: "query", Name: "first", Style: Form, Explode: true},
	{In: "query", Name: "second", Style: Form, Explode: true},
	{In: "query", Name: "page", Style: DeepObject},
	{In: "query", Name: "page[size]", Style: Form},
	{In: "header", Name: "X-Note", Style: Simple},
}}

func TestWhatCannotArriveExactlyIsRefused(t *testing.T) {
	for arguments, want := range map[string]string{
		`"query":{"first":{"user_id":1}}`:                               "another parameter",
		`"query":{"first":{"User.ID":1}}`:                               "another parameter",
		`"query":{"first":{"user_id[]":1}}`:                             "another parameter",
		`"query":{"first":{"api_key":1}}`:                               "another parameter",
		`"query":{"first":{"_method":"DELETE"}}`:                        "another parameter",
		`"query":{"first":{"a":1},"second":{"a":2}}`:                    "another parameter",
		`"query":{"page":{"size":1}}`:                                   "another parameter",
		`"query":{"page":{"a][b":1}}`:                                   "bracket",
		`"query":{"page":{"a":null}}`:                                   "null",
		`"query":{"ids":["a,b"]}`:                                       "separates",
		`"query":{"ids":[]}`:                                            "is empty",
		`"query":{"ids":[""]}`:                                          "empty string",
		`"query":{"ids":[[1]]}`:                                         "only strings",
		`"query":{"other":1}`:                                           "no query parameter",
		`"header":{"X-Note":"a\r\nX-Admin: 1"}`:                         "one line",
		`"header":{"X-Note":" a"}`:                                      "no space",
		`"header":{"X-Note":"é"}`:                                       "ASCII",
		`"body":{}`:                                                     "no such",
		`"query":{"ids":"` + strings.Repeat("a", maxTarget) + `"}`:      "16 KiB",
		`"header":{"X-Note":"` + strings.Repeat("a", maxHeaders) + `"}`: "16 KiB",
	} {
		if _, err := search.Request("{" + arguments + "}"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got %v, want %q", arguments, err, want)
		}
	}
}

func TestAMatrixKeyCannotNameItsNeighbour(t *testing.T) {
	binding := Binding{Path: "/cars{spec}{owner}", Parameters: []Parameter{
		{In: "path", Name: "spec", Style: Matrix, Explode: true}, {In: "path", Name: "owner", Style: Matrix},
	}}
	for key, want := range map[string]string{"doors": "/cars;doors=2;owner=a", "owner": ""} {
		if r, err := binding.Request(`{"path":{"spec":{"` + key + `":2},"owner":"a"}}`); r.Path != want {
			t.Errorf("%s: got %q, %v", key, r.Path, err)
		}
	}
}

func TestNumbersKeepTheirDigitsAndNullIsLeftOut(t *testing.T) {
	r, err := search.Request(`{"query":{"user_id":null,"ids":[12345678901234567890,0.10],"first":""}}`)
	if r.Query != "ids=12345678901234567890,0.10&first=" {
		t.Errorf("got %q, %v", r.Query, err)
	}
}

// Each case has one awkward value among plain ones, so that refusing one value cannot hide a fault in another.
func TestEachValueArrivesAsGiven(t *testing.T) {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /orders/export", http.NotFound)
	mux.HandleFunc("POST /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		_ = json.NewEncoder(w).Encode(map[string]any{
			"path": r.PathValue("id"), "header": r.Header.Get("X-Note"), "body": r.PostFormValue("note"), "keys": len(query),
			"plain": query.Get("plain"), "many": query["many"], "deep": query.Get("deep[k]"), "json": json.RawMessage(query.Get("json")),
			"commas": strings.Split(query.Get("commas"), ","), "pipes": strings.Split(query.Get("pipes"), "|"), "spaces": strings.Split(query.Get("spaces"), " "),
		})
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	binding := Binding{Method: "POST", Path: "/orders/{id}", Shadowing: []string{"/orders/export"}, MediaType: FormType, Parameters: []Parameter{
		{In: "path", Name: "id", Style: Simple}, {In: "header", Name: "X-Note", Style: Simple},
		{In: "query", Name: "plain", Style: Form}, {In: "query", Name: "many", Style: Form, Explode: true},
		{In: "query", Name: "deep", Style: DeepObject}, {In: "query", Name: "json", Style: JSON}, {In: "query", Name: "commas", Style: Form},
		{In: "query", Name: "pipes", Style: PipeDelimited}, {In: "query", Name: "spaces", Style: SpaceDelimited},
	}}
	pieces := rapid.OneOf(rapid.StringN(0, 3, -1), rapid.SampledFrom([]string{"a", ".", "..", "/", "?", "#", "%", "%2F", "&", "=", "+", " ", ",", "|", ";", "\r\n", "export"}))
	type object = map[string]any
	for _, awkward := range []string{"path", "header", "body", "plain", "many", "deep", "json", "commas", "pipes", "spaces"} {
		sent := 0
		rapid.Check(t, func(t *rapid.T) {
			text := strings.Join(rapid.SliceOfN(pieces, 0, 3).Draw(t, "pieces"), "")
			want := object{"keys": 7.0, "path": "a", "header": "b", "body": "c", "plain": "d", "deep": "e", "json": "f"}
			for _, list := range []string{"many", "commas", "pipes", "spaces"} {
				want[list] = []any{"g", "h"}
			}
			if list, ok := want[awkward].([]any); ok {
				list[0] = text
			} else {
				want[awkward] = text
			}
			arguments, _ := json.Marshal(object{
				"path": object{"id": want["path"]}, "header": object{"X-Note": want["header"]}, "body": object{"note": want["body"]},
				"query": object{
					"plain": want["plain"], "many": want["many"], "deep": object{"k": want["deep"]}, "json": want["json"],
					"commas": want["commas"], "pipes": want["pipes"], "spaces": want["spaces"],
				},
			})
			r, err := binding.Request(string(arguments))
			if err != nil {
				if separator := map[string]string{"commas": ",", "pipes": "|", "spaces": " "}[awkward]; awkward != "path" && awkward != "header" &&
					(separator == "" || !strings.Contains(text, separator)) {
					t.Fatalf("refused without need: %v", err)
				}
				return
			}
			sent++
			address, _ := url.Parse(server.URL + r.Path + "?" + r.Query)
			request := &http.Request{Method: r.Method, URL: address, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(string(r.Body)))}
			for name, value := range r.Headers {
				request.Header.Set(name, value)
			}
			response, err := server.Client().Transport.RoundTrip(request)
			if err != nil {
				t.Fatal(err)
			}
			defer response.Body.Close()
			var got object
			if err := json.NewDecoder(response.Body).Decode(&got); err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%s gave %d and %q, want %q", address, response.StatusCode, got, want)
			}
		})
		if sent == 0 {
			t.Errorf("every %s value was refused", awkward)
		}
	}
}
