package host_test

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func TestEveryAdminRouteRefusesAQueryThatItWouldIgnore(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	placeholder := regexp.MustCompile(`\{\w+\}`)
	routes := 0
	for path, item := range h.Get("/openapi.json").Get("paths").Map() {
		for method, operation := range item.Map() {
			// These three answer only the host's own page, and that is checked first.
			if !strings.HasPrefix(path, "/admin/api/") || strings.HasPrefix(path, "/admin/api/authorizations/") {
				continue
			}
			routes++
			method, path := strings.ToUpper(method), placeholder.ReplaceAllString(path, "x")
			refusal := h.Do(method, path+"?dry_run=true", nil).Fault(http.StatusBadRequest, "invalid_request", "no query parameter").Is("field", "dry_run")
			declared := operation.Get(`parameters.#(in=="query")#.name`).Array()
			if len(declared) == 0 {
				refusal.Has("takes none")
			}
			for _, name := range declared {
				refusal.Has(`\"` + name.Str + `\"`)
				h.Do(method, path+"?"+name.Str+"=true&"+name.Str+"=true", nil).Fault(http.StatusBadRequest, "invalid_request", "more than once").Is("field", name.Str)
			}
		}
	}
	if routes < 50 {
		t.Fatalf("only %d routes were tried", routes)
	}
	h.As("").Get("/admin/api/connections?dry_run=true").Want(http.StatusUnauthorized)
	// Other addresses take what links and clients add.
	h.Get("/api/v1/messages?_=1").Want(http.StatusOK)
}
