package connectortest_test

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestAGuestGetsAGzipBodyUnpackedAndWithoutSecretsOrCookies(t *testing.T) {
	const secret, ticket = "the-connections-secret", "a-ticket-in-the-body"
	m := testenv.Must(manifest.FromJSON([]byte(`{"abi": 1, "id": "a", "version": "1", "generated": ["key"], "channel": {}, "webhook": {"verify": "none"},
		"captures": [{"webhook": true, "json": "/ticket"}]}`)))(t)
	const emptyReply = "\xa0"
	module := connectortest.Load(t, testenv.Must(pack.Pack(wasmtest.Replying([]byte(emptyReply)), m))(t))
	c := module.Start(t, connectortest.Settings{Secrets: map[string]string{"key": secret}})

	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	testenv.Must(writer.Write([]byte(`{"text": "plain words, plain words", "echo": "` + secret + `", "ticket": "` + ticket + `"}`)))(t)
	testenv.Check(t, writer.Close())
	r := httptest.NewRequest(http.MethodPost, c.HookURL(), &packed)
	r.Header = http.Header{"Content-Encoding": {"gzip"}, "Content-Length": {"99"}, "Cookie": {"proxy=first-cookie", "b=second-cookie"}, "X-Event": {"push"}}
	if response := c.Webhook(r); response.Status != http.StatusOK {
		t.Fatalf("got %d %s", response.Status, response.Body)
	}
	for text, want := range map[string]bool{
		"plain words, plain words": true, "x-event": true,
		secret: false, ticket: false, "content-encoding": false, "content-length": false, "cookie": false,
	} {
		if c.Saw(text) != want {
			t.Errorf("the guest saw %q: %t", text, !want)
		}
	}
}
