package driver

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// traces reports whether calls are logged. The lines hold no message text, query or body.
func (d *Driver) traces() bool {
	return strings.HasSuffix(d.grant.Manifest.Version, manifest.DevSuffix)
}

func (d *Driver) traceCall(op abi.Op, began time.Time, reply *abi.Reply, err error) {
	if !d.traces() {
		return
	}
	outcome := []string{"ok"}
	for _, effect := range reply.Effects {
		outcome = append(outcome, string(effect.Op))
	}
	if err != nil {
		outcome = []string{"failed: " + err.Error()}
	} else if reply.Err != nil {
		outcome = []string{reply.Err.Code + ": " + reply.Err.Message}
	}
	d.log(slog.LevelDebug, "call %s (%v): %s", op, time.Since(began).Round(100*time.Microsecond), strings.Join(outcome, ", "))
}

// traceRequest leaves a request with no response to the lines for refusals and failed calls.
func (d *Driver) traceRequest(r abi.Request, response *http.Response) {
	if d.traces() && response != nil {
		d.log(slog.LevelDebug, "request %s %s %s: %d", cmp.Or(r.Method, http.MethodGet), r.Endpoint, cmp.Or(r.Path, "/"), response.StatusCode)
	}
}
