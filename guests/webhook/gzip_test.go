package main

import (
	"compress/gzip"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
)

func compress(body string) string {
	var packed strings.Builder
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(body)) // A Builder takes everything.
	writer.Close()
	return packed.String()
}

func gzipped(header http.Header) http.Header {
	header.Set("Content-Encoding", "gzip")
	return header
}

func TestAnOperatorChoosesWhichBytesOfAGzipBodyAreSigned(t *testing.T) {
	const body = `{"conversation_id":"c","sender_id":"s","text":"hi"}`
	packed := compress(body)
	for _, scheme := range schemes {
		for _, test := range []struct {
			config              map[string]any
			signed, other, hint string
		}{
			{map[string]any{"scheme": scheme}, packed, body, "the compressed bytes"},
			{map[string]any{"scheme": scheme, "signature_covers": "unpacked"}, body, packed, "the unpacked bytes"},
		} {
			c := start(t, test.config)
			refusal := post(c, gzipped(sign(scheme, "1", test.other, time.Now())), packed)
			expect.Equal(t, refusal.Status, 401)
			expect.Contains(t, string(refusal.Body), test.hint)
			expect.Equal(t, post(c, gzipped(sign(scheme, "2", test.signed, time.Now())), packed).Status, 200)
			expect.Equal(t, c.NextMessage().Text, "hi")
			expect.Equal(t, post(c, sign(scheme, "3", body, time.Now()), body).Status, 200)
		}
	}
}
