package driver

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Tracer takes a line for each call and request while an operator traces the connection. Any goroutine may
// call its methods, and they must not block.
type Tracer interface {
	// Tracing is asked at each call, so it must be cheap.
	Tracing() bool
	Trace(TraceLine)
}

// TraceLine describes a call or a request. It holds no secret, query, header or body.
type TraceLine struct {
	// Text has no error message of the guest's either, since that may quote a body.
	Text string
	// Path is a request's path, which may name a conversation or a person. A tool call's requests have none,
	// since theirs hold its arguments.
	Path   string
	Failed bool
}

const maxTracedPath = 500

func (d *Driver) tracing() bool { return d.tracer != nil && d.tracer.Tracing() }

// isDevBuild reports whether each call and request also goes to the connection's log, where the author follows it.
func (d *Driver) isDevBuild() bool {
	return strings.HasSuffix(d.grant.Manifest.Version, manifest.DevSuffix)
}

func rounded(took time.Duration) time.Duration { return took.Round(100 * time.Microsecond) }

func (c *call) traceCall(args any, took time.Duration, reply *abi.Reply, err error) {
	d := c.driver
	if d.isDevBuild() {
		d.logCall(c.name(args), took, reply, err)
	}
	if !d.tracing() {
		return
	}
	outcome, failed := "", true
	switch {
	case isCrash(err):
		outcome = "crashed"
	case err != nil:
		outcome = "failed: " + fault.Plain(err)
	case reply.Err == nil:
		outcome, failed = "ok"+countEffects(reply.Effects), false
	case reply.Err.Code == abi.CodeUnsupported:
		outcome, failed = abi.CodeUnsupported, false
	default:
		outcome = "failed: " + truncate(d.redactText(cmp.Or(reply.Err.Code, "no code")), 40)
	}
	d.tracer.Trace(TraceLine{Text: d.sanitize(fmt.Sprintf("call %s (%v): %s", c.name(args), rounded(took), outcome)), Failed: failed})
}

// name is the call's op, with the tool's name or the kind of event if it has one.
func (c *call) name(args any) string {
	name := string(c.op)
	switch args := args.(type) {
	case abi.SocketEvent:
		name += " " + string(args.Event)
	case abi.StreamEvent:
		name += " " + string(args.Event)
	}
	if c.invocation != nil {
		name += " " + c.invocation.operation.Name
	}
	return name
}

// countEffects lists the kinds of effect, as in ", emit ×3, state.set".
func countEffects(effects []abi.Call) string {
	var kinds []abi.Op
	counts := map[abi.Op]int{}
	for _, effect := range effects {
		if counts[effect.Op]++; !slices.Contains(kinds, effect.Op) {
			kinds = append(kinds, effect.Op)
		}
	}
	var list strings.Builder
	for _, kind := range kinds {
		if list.WriteString(", " + string(kind)); counts[kind] > 1 {
			fmt.Fprintf(&list, " ×%d", counts[kind])
		}
	}
	return list.String()
}

func (d *Driver) logCall(name string, took time.Duration, reply *abi.Reply, err error) {
	outcome := []string{"ok"}
	for _, effect := range reply.Effects {
		outcome = append(outcome, string(effect.Op))
	}
	if err != nil {
		outcome = []string{"failed: " + fault.Plain(err)}
	} else if reply.Err != nil {
		outcome = []string{reply.Err.Code + ": " + reply.Err.Message}
	}
	d.log(slog.LevelDebug, "call %s (%v): %s", name, rounded(took), strings.Join(outcome, ", "))
}

// traceRequest describes a request once its response's headers have come, or it has failed.
func (c *call) traceRequest(r abi.Request, start time.Time, response *http.Response, err error) {
	d, method := c.driver, cmp.Or(r.Method, http.MethodGet)
	// In the log, refusals and failed calls have their own lines.
	if d.isDevBuild() && response != nil {
		d.log(slog.LevelDebug, "request %s %s %s: %d", method, r.Endpoint, cmp.Or(r.Path, "/"), response.StatusCode)
	}
	if !d.tracing() {
		return
	}
	line := TraceLine{Failed: response == nil || response.StatusCode >= 400}
	// An error's message may quote the path.
	cause, _ := asABIError(err)
	outcome := "failed: " + cmp.Or(cause.Code, abi.CodeUnavailable)
	if response != nil {
		outcome = fmt.Sprint(response.StatusCode)
	}
	line.Text = d.sanitize(fmt.Sprintf("request %s %s during %s (%v): %s",
		truncate(d.redactText(method), 20), truncate(d.redactText(r.Endpoint), 64), c.name(nil), rounded(time.Since(start)), outcome))
	if c.invocation == nil {
		// A path that was refused may have a query in it.
		path, _, _ := strings.Cut(d.redactText(cmp.Or(r.Path, "/")), "?")
		line.Path = truncate(path, maxTracedPath)
	}
	d.tracer.Trace(line)
}
