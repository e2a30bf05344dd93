package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

// shop stands in for the business system. It takes a note on the items 7 and 8, and lets only 7 be changed.
func shop(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer api-token" || r.Header.Get("X-Bulkhead-Subject") != "ada" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	switch r.Method + " " + r.RequestURI {
	case "GET /items?name=nuts+%26+bolts":
		fmt.Fprint(w, `[{"id": 7}]`)
	case "POST /items/7/notes", "POST /items/8/notes":
		w.WriteHeader(http.StatusCreated)
	case "PATCH /items/7":
		fmt.Fprint(w, `{"id": 7, "on_sale": false}`)
	default:
		http.NotFound(w, r)
	}
}

// The connector runs as WebAssembly, in the host's own sandbox, under its manifest.
func TestOperations(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(shop))
	defer api.Close()
	c := connectortest.Build(t, ".").Start(t, connectortest.Settings{
		Config:  map[string]any{"api_base": api.URL},
		Secrets: map[string]string{"token": "api-token"},
	})

	for _, test := range []struct {
		operation, arguments string
		outcome              connectortest.InvokeOutcome
		requests             int
	}{
		{"searchItems", `{"name": "nuts & bolts"}`, connectortest.Executed, 1},
		{"retireItem", `{"id": 7, "reason": "It rusts."}`, connectortest.Executed, 2},
		{"retireItem", `{"id": 8, "reason": "It rusts."}`, connectortest.Uncertain, 2},
		{"retireItem", `{"id": 9, "reason": "It rusts."}`, connectortest.Rejected, 1},
	} {
		result := c.Invoke(c.Operation(test.operation), test.arguments, connectortest.Caller{Subject: "ada"})
		if result.Outcome != test.outcome || len(result.Requests) != test.requests {
			t.Errorf("%s %s: got %+v", test.operation, test.arguments, result)
		}
	}
}
