package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

// The connector runs as WebAssembly, in the host's own sandbox, under its manifest.
func TestSearchItems(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer api-token" || r.FormValue("name") != "nuts & bolts" {
			w.WriteHeader(http.StatusBadRequest)
		}
		fmt.Fprint(w, `[{"id": 7}]`)
	}))
	defer api.Close()
	c := connectortest.Build(t, ".").Start(t, connectortest.Settings{
		Config:  map[string]any{"api_base": api.URL},
		Secrets: map[string]string{"token": "api-token"},
	})

	toolset, err := c.Tools()
	if err != nil {
		t.Fatal(err)
	}
	result := c.Invoke(toolset.Operations[0], `{"name": "nuts & bolts"}`, connectortest.Caller{Subject: "ada"})
	if result.Outcome != connectortest.Executed || result.Text != `[{"id": 7}]` {
		t.Errorf("got %+v", result)
	}
}
