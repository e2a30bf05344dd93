package hosttest

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Stock is the business system of the tools scaffold, on loopback. It answers 403 to the second request of retireItem for the item 8.
type Stock struct {
	mu    sync.Mutex
	calls []string
	hook  func(*http.Request)
}

var stockModule = sync.OnceValues(func() ([]byte, error) {
	_, file, _, _ := runtime.Caller(0)
	return pack.Build(context.Background(), filepath.Join(filepath.Dir(file), "../../connector/scaffold/_templates/tools"))
})

// StockModule returns the tools scaffold as a connector to upload. Its id is "hello".
func StockModule(t testing.TB) []byte { return testenv.Must(stockModule())(t) }

// OpenStock uploads the tools scaffold, connects it as "stock-api", and makes the route "stock", which allows both of its operations.
func (c *Client) OpenStock() *Stock {
	c.t.Helper()
	s := &Stock{}
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	c.t.Cleanup(server.Close)
	if uploaded := c.Post("/admin/api/connectors", StockModule(c.t)); uploaded.Status >= http.StatusMultipleChoices {
		c.t.Fatalf("the scaffold was not installed: %s", uploaded.Body)
	}
	c.Connect("stock-api", Object{
		"plugin": "hello", "config": Object{"api_base": server.URL}, "secrets": Object{"token": "the stock's token"}, "allow_private": []string{Address(server.URL)},
	})
	c.Post("/admin/api/routes", Object{"route_key": "stock", "name": "Stock", "permission": "readwrite"}).Want(http.StatusCreated)
	c.Amend("/admin/api/routes/stock/agent-setup", Object{
		"agent_client": Object{"enabled": true},
		"tool_sources": []Object{{"provider": "stock-api", "allow": []string{"item.*"}}},
		"agent_direct": Object{"enabled": true, "write_tools": []string{"retireItem"}},
	}).Want(http.StatusOK)
	return s
}

func (s *Stock) serve(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.calls = append(s.calls, fmt.Sprintf("%s %s as %s", r.Method, r.URL.Path, r.Header.Get("X-Bulkhead-Subject")))
	hook := s.hook
	s.mu.Unlock()
	if hook != nil {
		hook(r)
	}
	if r.URL.Path == "/items/8" {
		http.Error(w, "the item is locked", http.StatusForbidden)
		return
	}
	fmt.Fprint(w, `{"id": 7, "name": "<b>bolt</b>"}`)
}

// Calls returns a line for each request, such as "GET /items as operator:ada".
func (s *Stock) Calls() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

// BeforeAnswer has hook run for each later request, before it is answered.
func (s *Stock) BeforeAnswer(hook func(*http.Request)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hook = hook
}
