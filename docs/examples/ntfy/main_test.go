package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestARestartAsksForWhatItMayHaveMissed(t *testing.T) {
	const token = "tk_0123456789abcdef"
	queries := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		queries <- r.URL.RawQuery
		for _, chunk := range []string{
			`{"event": "open", "time": 1000}` + "\n" + `{"event": "keepalive", "time": 2000}` + "\n",
			`{"event": "message", "time": 2001, "id": "a", "topic": "alerts", "message": "It is ` + token[:8],
			token[8:] + `"}` + "\n",
		} {
			fmt.Fprint(w, chunk)
			w.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}))
	t.Cleanup(server.Close)

	module := connectortest.Build(t, ".")
	settings := connectortest.Settings{Config: map[string]any{"server": server.URL, "topic": "alerts"}, Secrets: map[string]string{"token": token}}
	first := module.Start(t, settings)
	first.WaitStatus(abi.Running)
	if text := first.NextMessage().Text; text != "It is [redacted]" || first.Saw(token[:8]) {
		t.Errorf("the connector saw the token, and stored %q", text)
	}
	first.Stop()

	settings.State = first.State()
	module.Start(t, settings)
	if before, after := <-queries, <-queries; before != "" || after != "since=1940" {
		t.Errorf("the queries were %q and %q", before, after)
	}
}
