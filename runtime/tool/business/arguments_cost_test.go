package business_test

import (
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const filters = `
openapi: 3.1.0
paths:
  /search:
    post: {operationId: count, requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Filter"}}}}}
  /slow:
    get:
      operationId: slow
      parameters: [{name: q, in: query, schema: {pattern: "a{1000}b"}}]
components:
  schemas:
    Filters: {type: array, items: {$ref: "#/components/schemas/Filter"}}
    Filter:
      oneOf:
        - {required: [op, args], properties: {op: {const: and}, args: {$ref: "#/components/schemas/Filters"}}}
        - {required: [op, args], properties: {op: {const: or}, args: {$ref: "#/components/schemas/Filters"}}}
        - {required: [op, args], properties: {op: {const: not}, args: {$ref: "#/components/schemas/Filters"}}}
        - {required: [op, field], additionalProperties: false, properties: {op: {const: eq}, field: {type: string}, value: {maximum: 9}}}
`

func TestARecursiveFilterIsCheckedAtAnyDepth(t *testing.T) {
	h, shop := open(t)
	useEchoProvider(t, h, filters, nil)
	agent, calls := h.LocalAgent(shop, "clerk", "*"), 0
	call := func(depth int, leaf string) hosttest.Reply {
		calls++
		filter := strings.Repeat(`{"op":"not","args":[`, depth) + leaf + strings.Repeat("]}", depth)
		return agent.Post(invocations, fmt.Sprintf(`{"invocation_id": "%d", "tool": "count", "arguments": {"body": %s}}`, calls, filter))
	}
	call(0, `{"op":"eq","field":"a","value":1e9999999}`).Fault(422, "invalid_arguments", "exponent")
	call(11, `{"op":"eq","feild":"a"}`).Fault(422, "invalid_arguments", "/body"+strings.Repeat("/args/0", 11), "'feild' not allowed")
	call(13, `{"op":"eq","field":"a"}`).Is("state", "executed")
	call(32, `{"op":"eq","field":"a"}`).Is("state", "executed")
	call(64, `{"op":"eq","field":"a"}`).Fault(400, "invalid_request", "128 levels")
}

func TestCheckingArgumentsEndsWhenTheCallerLeaves(t *testing.T) {
	h, shop := open(t)
	useEchoProvider(t, h, filters, nil)
	agent := h.LocalAgent(shop, "clerk", "*")
	call := object{"tool": "slow", "arguments": object{"query": object{"q": strings.Repeat("a", 900_000)}}}
	for path, body := range map[string]object{
		invocations: with(call, object{"invocation_id": "a"}),
		"/mcp":      {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": object{"name": "call_tool", "arguments": call}},
	} {
		request := testenv.Must(agent.With("Accept", "application/json, text/event-stream").With("Content-Type", "application/json").Request("POST", path, body))(t)
		conn := testenv.Must(net.Dial("tcp", request.URL.Host))(t).(*net.TCPConn)
		// Closing one side looks like leaving, and still shows how the call ended.
		testenv.Check(t, request.Write(conn), conn.CloseWrite())
		if answer := string(testenv.Must(io.ReadAll(conn))(t)); !strings.Contains(answer, "while its arguments were being checked") {
			t.Errorf("%s: %.500s", path, answer)
		}
		conn.Close()
	}
}
