package main

import (
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

const orders = `
openapi: 3.1.0
paths:
  /orders/export:
    get: {operationId: exportOrders}
  /orders/{id}:
    parameters: [{name: id, in: path, required: true, schema: {type: string}}]
    get:
      operationId: getOrder
      parameters:
        - {name: filter, in: query, schema: {type: object}}
        - {name: X-Note, in: header, schema: {type: string}}
    put:
      operationId: putOrder
      requestBody: {content: {application/json: {schema: {type: object}}}}
`

var alice = connectortest.Caller{Subject: "alice"}

// receivedRequest is a request as the business system saw it.
type receivedRequest struct {
	*http.Request
	body string
}

// system is a business system that keeps its latest request.
type system struct {
	*httptest.Server
	requests chan receivedRequest
}

func newSystem(t testing.TB, answer http.HandlerFunc) *system {
	s := &system{requests: make(chan receivedRequest, 1)}
	s.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.popRequest()
		s.requests <- receivedRequest{r, string(body)}
		answer(w, r)
	}))
	t.Cleanup(s.Close)
	return s
}

// popRequest returns the latest request, which is nil if none has arrived since the last call.
func (s *system) popRequest() receivedRequest {
	select {
	case latest := <-s.requests:
		return latest
	default:
		return receivedRequest{}
	}
}

func reply(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

type fields = map[string]any

// connect starts a connection to the system, by default with the orders document pasted.
func (s *system) connect(t testing.TB, config fields, secrets map[string]string) *connectortest.Connection {
	t.Helper()
	all := fields{"base_url": s.URL}
	if config["spec_path"] == nil {
		all["spec"] = orders
	}
	maps.Copy(all, config)
	return connectortest.Build(t, ".").Start(t, connectortest.Settings{Config: all, Secrets: secrets})
}

func operations(t testing.TB, c *connectortest.Connection) map[string]abi.Operation {
	t.Helper()
	toolset, err := c.Tools()
	if err != nil || len(toolset.Skipped) > 0 {
		t.Fatalf("tools: %v; skipped: %.500v", err, toolset.Skipped)
	}
	byName := map[string]abi.Operation{}
	for _, operation := range toolset.Operations {
		byName[operation.Name] = operation
	}
	return byName
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}
