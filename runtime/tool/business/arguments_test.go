package business_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

// useEchoProvider gives the route "orders" a provider whose server echoes each request.
func useEchoProvider(tb testing.TB, h *hosttest.Host, document string, source object) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "text/plain")
		fmt.Fprintf(w, "%s %s %s by %s", r.Method, r.URL.RequestURI(), body, r.Header.Get("X-Bulkhead-Subject"))
	}))
	tb.Cleanup(server.Close)
	h.Connect("echo", object{"plugin": "openapi", "config": object{"base_url": server.URL, "spec": document}, "allow_private": []string{hosttest.Address(server.URL)}})
	approvals := []string{}
	if strings.Contains(document, "operationId: sign") {
		approvals = append(approvals, "sign")
	}
	h.Amend(routeSetup, object{
		"tool_sources": []object{with(object{"provider": "echo", "allow": []string{"*"}}, source)},
		"agent_direct": object{"enabled": true, "write_tools": []string{"count"}, "force_approval_tools": approvals},
	}).Want(200)
	return server.URL
}

const stock = `
openapi: 3.0.3
info: {title: Stock, version: "1"}
paths:
  /clerks/{clerk_id}/items:
    get:
      operationId: items
      parameters: [{name: clerk_id, in: path, required: true, schema: {type: integer}}, {name: q, in: query, schema: {type: string}}]
  /sign:
    get: {operationId: sign, parameters: [{name: password, in: query, schema: {type: string}}]}
  /counts:
    post:
      operationId: count
      requestBody: {required: true, content: {application/json: {schema: {$ref: "#/components/schemas/Count"}}}}
components:
  schemas:
    Count:
      type: object
      required: [clerk_id, n]
      properties: {clerk_id: {type: string}, n: {type: integer}, parent: {$ref: "#/components/schemas/Count"}}
`

func TestNoArgumentChangesWhoIsActing(t *testing.T) {
	h, shop := open(t)
	useEchoProvider(t, h, stock, object{"subject_field": "clerk_id"})
	agent, calls := h.LocalAgent(shop, "42", "*"), 0
	call := func(tool, arguments string) hosttest.Reply {
		calls++
		return agent.Post(invocations, fmt.Sprintf(`{"invocation_id": "%d", "tool": %q, "arguments": %s}`, calls, tool, arguments))
	}
	agent.Get("/agent-api/v1/tools").Is("tools.#", "3", "tools.0.input_schema.properties.path.properties", "{}")
	call("items", `{}`).Is("text", "GET /clerks/42/items  by 42")
	call("items", `{"path": {"clerk_id": 7}, "query": {"q": "a&clerk_id=7 é"}}`).Is("text", "GET /clerks/42/items?q=a%26clerk_id%3D7%20%C3%A9  by 42")
	call("count", `{"body": {"n": 9007199254740993, "clerk_id": "7", "CLERK_ID": "7"}}`).Is("text", `POST /counts {"CLERK_ID":"42","clerk_id":"42","n":9007199254740993} by 42`)
	call("items", `{"header": {"X-Bulkhead-Subject": "7"}}`).Fault(422, "invalid_arguments")
	h.Get(routePath+"/tool-catalog").Is("providers.0.signed", "false")

	call("sign", `{"query": {"password": "typed by a person"}}`).Is("state", "awaiting_approval")
	h.Get("/api/v1/approvals").Has("••••").Lacks("typed by a person")
	h.Get("/admin/api/audit").Lacks("typed by a person")
}

// BenchmarkRead reports how much longer a read takes through the gate than directly, as the median of each, interleaved.
func BenchmarkRead(b *testing.B) {
	for _, operations := range []int{10, 1000} {
		b.Run(fmt.Sprint(operations, "_operations"), func(b *testing.B) {
			h := hosttest.Start(b)
			shop, document := h.OpenShop(), &strings.Builder{}
			document.WriteString("openapi: 3.1.0\ninfo: {title: Many, version: '1'}\npaths:\n")
			for i := range operations {
				fmt.Fprintf(document, "  /things%d/{id}: {get: {operationId: get%[1]d, parameters: [{name: id, in: path, required: true, schema: {type: string}}]}}\n", i)
			}
			direct, agent := hosttest.NewClient(b, useEchoProvider(b, h, document.String(), nil), ""), h.LocalAgent(shop, "clerk", "*")
			var times [2][]time.Duration
			for i := 0; b.Loop(); i++ {
				began := time.Now()
				direct.Get("/things7/a").Want(200)
				between := time.Now()
				agent.Post(invocations, object{"invocation_id": fmt.Sprint(i), "tool": "get7", "arguments": object{"path": object{"id": "a"}}}).Is("state", "executed")
				times[0], times[1] = append(times[0], between.Sub(began)), append(times[1], time.Since(between))
			}
			slices.Sort(times[0])
			slices.Sort(times[1])
			b.ReportMetric((times[1][b.N/2]-times[0][b.N/2]).Seconds()*1000, "added-ms")
		})
	}
}
