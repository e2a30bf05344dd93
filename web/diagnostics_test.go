package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
)

func TestDebuggingAConnection(t *testing.T) {
	t.Parallel()
	h, b := signedIn(t)
	manifest := `{"abi": 1, "id": "brittle", "version": "1.2.0", "channel": {}, "webhook": {"verify": "none"}}`
	h.Post("/admin/api/connectors", hosttest.Pack(hosttest.CrashingAfterOpen(), manifest)).Want(201)
	h.Connect("alerts", object{"plugin": "brittle"})
	b.Open("/connections/alerts")
	b.See("#trace", "Not tracing.")
	b.Check("connection-not-tracing")
	b.Click("Trace for 5 minutes")
	b.See("#trace", "Tracing until")

	const body = `{"text": "<b>Disk full</b>"}`
	for range 2 {
		h.As("").Post("/hooks/alerts", body).Want(502)
	}
	b.See("#trace", "Failed", "call webhook", "crashed")
	b.See("#crashes", "webhook", "version 1.2.0", "2 times", "The connector crashed", "not admitted")
	b.Click("Show the input")
	b.See("#crashes pre", "<b>Disk full</b>")
	b.Check("connection-debugging")
	contains(t, "the download", b.Download("Download", "alerts-crash-1.cbor"), body)

	h.Operator("vi", "viewer")
	viewer := browsertest.Start(t, h.URL)
	viewer.SignInAt("/", "vi", hosttest.Password)
	viewer.See("#crashed", "A connector crashed", "alerts")
	viewer.Check("overview-crashed")
	token := h.Post("/admin/api/tokens", object{"name": "figures", "permissions": []string{"system:read"}}).Want(201).Text("token")
	h.As(token).Get("/admin/api/overview").Want(200).Is("crashed", "[]")
	viewer.ClickIn("#crashed", "alerts")
	viewer.See("#trace", "Tracing until", "call webhook")
	viewer.See("#crashes", "Show the input")
	viewer.SeeNo("#connection", "Stop tracing")
	viewer.SeeNo("#connection", "Delete input")

	b.Click("Stop tracing")
	viewer.See("#trace", "Not tracing.", "call webhook")
	b.Click("Delete input")
	b.ClickIn("#confirm", "Delete")
	viewer.SeeNo("#connection", "Crashes")
	h.Get("/admin/api/overview").Want(200).Is("crashed", "[]")

	// The webhook makes the page read the new end. No event follows when the trace runs out.
	b.Click("Trace for 5 minutes")
	b.See("#trace", "Tracing until")
	h.SQL(`UPDATE connection_traces SET ends_at = now() + interval '2 seconds'`)
	h.As("").Post("/hooks/alerts", body).Want(502)
	b.See("#trace", "Not tracing.")
}
