package jsonapi_test

import (
	"encoding/json"
	"fmt"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// In a handler, API.Call does both of these steps and makes the request between them.
func Example() {
	api := jsonapi.API{Endpoint: "api", Prefix: "/v1"}

	request := api.Request("POST", "/messages", jsonapi.Object{"text": "a < b"})
	fmt.Println(request.Method, request.Path, string(request.Body))

	var sent struct{ ID string }
	err := api.Decode(sdk.Response{Status: 201, Body: []byte(`{"id": "7"}`)}, &sent)
	fmt.Println(sent.ID, err)
	// Output:
	// POST /v1/messages {"text":"a < b"}
	// 7 <nil>
}

// This platform answers HTTP 200 with {"ok": true, "data": ...} or {"ok": false, "error": ...}.
func ExampleAPI() {
	api := jsonapi.API{Endpoint: "api", Name: "Acme", OKField: "ok", ResultField: "data", ReadError: func(e *jsonapi.Error) {
		var body struct{ Error string }
		if json.Unmarshal(e.Body, &body) == nil && body.Error != "" {
			e.Code, e.Message, e.Permanent = body.Error, "Acme says: "+body.Error, body.Error != "busy"
		}
	}}

	for _, body := range []string{`{"ok": true, "data": 7}`, `{"ok": false, "error": "no_such_chat"}`, "<html>"} {
		var id int
		err := api.Decode(sdk.Response{Status: 200, Body: []byte(body)}, &id)
		e := jsonapi.ErrorOf(err)
		fmt.Printf("%d, %v, permanent %t, uncertain %t\n", id, err, e.Permanent, e.Uncertain)
	}
	// Output:
	// 7, <nil>, permanent false, uncertain false
	// 0, Acme says: no_such_chat, permanent true, uncertain false
	// 0, the answer is not Acme's; check the API address, permanent false, uncertain true
}

func ExampleIgnore() {
	err := &jsonapi.Error{Code: "already_deleted", Message: "there is no such message"}
	fmt.Println(jsonapi.Ignore(err, "already_deleted"))
	fmt.Println(jsonapi.Ignore(err, "already_reacted"))
	// Output:
	// <nil>
	// there is no such message
}

func ExampleDecodeOrSkip() {
	for _, frame := range []string{`{"text": "Hello"}`, `{"text":`} {
		var event struct{ Text string }
		if jsonapi.DecodeOrSkip([]byte(frame), &event, "an event") {
			fmt.Println(event.Text)
		}
	}
	// Output:
	// Hello
	// skipped an event that cannot be read: unexpected end of JSON input
}

func ExampleField() {
	head := []byte(`{"sequence": 42, "text": "the start of a frame that is too lar`)
	fmt.Println(jsonapi.Field(head, "sequence"))
	// Output: 42
}
