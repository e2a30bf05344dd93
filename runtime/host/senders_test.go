package host_test

import (
	"bufio"
	"compress/gzip"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func compress(body string) string {
	var packed strings.Builder
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(body)) // A Builder takes everything.
	writer.Close()
	return packed.String()
}

func TestWebhooksAsSendersReallySendThem(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	post := func(id, encoding, body string) hosttest.Reply {
		return h.Signed(id, body).With("Content-Encoding", encoding).Post("/hooks/hooks", body)
	}
	post("1", "gzip", compress(`{"conversation_id": "c", "sender_id": "ann", "text": "packed"}`)).Want(200).Is("read_as", "message", "sender_id", "ann")
	post("2", "gzip", compress(strings.Repeat("a", 1<<20+1))).Fault(413, "too_large", "once unpacked")
	if got := post("3", "br", "x").Fault(415, "unsupported_encoding", "gzip").Header.Get("Accept-Encoding"); got != "gzip" {
		t.Errorf("Accept-Encoding is %q", got)
	}
	post("4", "", `{"conversation_id": "d", "sender_id": "bob", "text": "nearly", "private": "true",}`).Want(200).Has("trailing comma").Is("private", "true")
	h.Get("/api/v1/messages").Is("messages.#.sender_id", `["ann","bob"]`, "messages.#.text", `["packed","nearly"]`, "messages.1.private", "true")

	// Only webhooks are unpacked.
	h.With("Content-Encoding", "gzip").Post("/admin/api/tokens", compress("{}")).Fault(400, "invalid_request", "Content-Encoding")
}

func TestEveryRouteTakes64KiBOfHeaders(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	cookies := "proxy=" + strings.Repeat("a", 63<<10)
	for _, path := range []string{"/healthz", "/sign-in", "/openapi.json", "/metrics", "/admin/api/me", "/api/v1/messages"} {
		h.With("Cookie", cookies).Get(path).Want(200)
	}
	h.Signed("1", "hello").With("Cookie", cookies).Post("/hooks/hooks", "hello").Want(200)

	for size, want := range map[int]int{64 << 10: 200, 64<<10 + 1: 431, 1 << 20: 431} {
		const others = "Host: a\r\nCookie: \r\n"
		conn := testenv.Must(net.Dial("tcp", hosttest.Address(h.URL)))(t)
		defer conn.Close()
		fmt.Fprintf(conn, "GET /healthz?%s HTTP/1.1\r\nHost: a\r\nCookie: %s\r\n\r\n", strings.Repeat("q", 8000), strings.Repeat("a", size-len(others)))
		response := testenv.Must(http.ReadResponse(bufio.NewReader(conn), nil))(t) //nolint:bodyclose // It is closed below.
		if response.Body.Close(); response.StatusCode != want {
			t.Errorf("%d bytes of headers got %d, want %d", size, response.StatusCode, want)
		}
	}
	for _, size := range []int{65 << 10, 200 << 10} {
		h.With("Cookie", strings.Repeat("a", size)).Get("/admin/api/me").Fault(431, "headers_too_large", "64 KiB", "cookies")
	}
}
