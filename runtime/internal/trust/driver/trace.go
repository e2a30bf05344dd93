package driver

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// tracing reports whether calls and requests are logged, which is so for development builds. The
// lines hold no query or body.
func (d *Driver) tracing() bool {
	return strings.HasSuffix(d.grant.Manifest.Version, manifest.DevSuffix)
}

func (d *Driver) traceCall(op abi.Op, start time.Time, reply *abi.Reply, err error) {
	if !d.tracing() {
		return
	}
	outcome := []string{"ok"}
	for _, effect := range reply.Effects {
		outcome = append(outcome, string(effect.Op))
	}
	if err != nil {
		outcome = []string{"failed: " + fault.Plain(err)}
	} else if reply.Err != nil {
		outcome = []string{reply.Err.Code + ": " + reply.Err.Message}
	}
	d.log(slog.LevelDebug, "call %s (%v): %s", op, time.Since(start).Round(100*time.Microsecond), strings.Join(outcome, ", "))
}

// traceRequest logs only requests that got a response. Refusals and failed calls have their own lines.
func (d *Driver) traceRequest(r abi.Request, response *http.Response) {
	if d.tracing() && response != nil {
		d.log(slog.LevelDebug, "request %s %s %s: %d", cmp.Or(r.Method, http.MethodGet), r.Endpoint, cmp.Or(r.Path, "/"), response.StatusCode)
	}
}
