package grant

import (
	"bytes"
	"compress/gzip"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	gzipLimit = 100 << 10
	gzipKey   = "a-key-for-gzip-tests"
)

var gzipSignature = abi.Signature{Header: "X-Signature", Signed: "{header:Content-Encoding}.{body}"}

// gzipGrant has a route for each way of verifying.
func gzipGrant(t *testing.T) *Grant {
	const signed = `"hmac": "key", "header": "X-Signature", "signed": "{header:Content-Encoding}.{body}"`
	m := testenv.Must(manifest.FromJSON([]byte(`{"abi": 1, "id": "a", "version": "1", "generated": ["key"], "channel": {}, "limits": {"webhook_kib": 100},
		"webhook": {"verify": "none", "routes": [
			{"method": "POST", "path": "/token", "verify": {"equals": "key", "header": "X-Token"}},
			{"method": "POST", "path": "/sent", "verify": {` + signed + `}},
			{"method": "POST", "path": "/unpacked", "verify": {` + signed + `, "covers": "unpacked"}}]}}`)))(t)
	return testenv.Must(New(m, Settings{Secrets: map[string]string{"key": gzipKey}}, ""))(t)
}

func compress(body string) []byte {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(body)) // A Buffer takes everything.
	writer.Close()
	return packed.Bytes()
}

// gzipRequest has the token, and a signature over signed. It adds the memory that it is asked for to reserved.
func gzipRequest(t *testing.T, path, encoding string, body, signed []byte, reserved *int) verify.Request {
	r := verify.Request{Method: "POST", Path: path, Body: signed, Header: http.Header{"Content-Encoding": {encoding}, "Content-Length": {"1"}, "X-Token": {gzipKey}}}
	testenv.Check(t, verify.Sign(gzipSignature, gzipKey, r, time.Now()))
	r.Body, r.Reserve = body, func(bytes int) error {
		*reserved += bytes
		return nil
	}
	return r
}

func TestAGzipWebhookIsUnpackedOnEveryKindOfRoute(t *testing.T) {
	g := gzipGrant(t)
	for _, body := range []string{"", "hello", strings.Repeat("a", 8<<10), strings.Repeat("a", gzipLimit)} {
		// Some senders compress in several members.
		packed := append(compress(body[:len(body)/2]), compress(body[len(body)/2:])...)
		for path, signed := range map[string][]byte{"": nil, "/token": nil, "/sent": packed, "/unpacked": []byte(body)} {
			for _, encoding := range []string{"gzip", "X-GZip", "identity, gzip"} {
				var reserved int
				r := gzipRequest(t, path, encoding, packed, signed, &reserved)
				if err := g.Verify(&r); err != nil || string(r.Body) != body || reserved < cap(r.Body) {
					t.Errorf("%q, %s, %d bytes: got %d bytes with %d reserved, and %v", path, encoding, len(body), len(r.Body), reserved, err)
				}
				if r.Header.Get("Content-Encoding")+r.Header.Get("Content-Length") != "" {
					t.Errorf("%q: the headers still describe the compressed body: %v", path, r.Header)
				}
			}
		}
	}
}

func TestABadEncodingIsExplainedAndABombIsCutShort(t *testing.T) {
	g, packed := gzipGrant(t), compress("hello, hello")
	damaged := bytes.Clone(packed)
	damaged[len(damaged)-5]++
	for _, c := range []struct {
		encoding   string
		body       []byte
		code, says string
	}{
		{"br", packed, "unsupported_encoding", `"br" is not supported`},
		{"gzip, gzip", packed, "unsupported_encoding", "once"},
		{"gzip", []byte(`{"this is": "plain"}`), "invalid_encoding", "gzip header"},
		{"gzip", packed[:len(packed)-3], "invalid_encoding", "cut off"},
		{"gzip", append(bytes.Clone(packed), "and then some more"...), "invalid_encoding", "stray bytes"},
		{"gzip", damaged, "invalid_encoding", "damaged"},
		{"gzip", compress(strings.Repeat("a", gzipLimit+1)), "too_large", "100 KiB"},
		{"gzip", bytes.Repeat(compress(strings.Repeat("a", 1<<20)), 90), "too_large", "once unpacked"},
	} {
		for _, path := range []string{"", "/sent", "/unpacked"} {
			var reserved int
			r := gzipRequest(t, path, c.encoding, c.body, c.body, &reserved)
			if err := g.Verify(&r); fault.Code(err) != c.code || !strings.Contains(err.Error(), c.says) || reserved > 2*gzipLimit {
				t.Errorf("%q: got %v with %d bytes reserved, want %s and %q", path, err, reserved, c.code, c.says)
			}
		}
	}
}

func TestAStrangersBodyIsUnpackedOnlyIfTheProofNeedsIt(t *testing.T) {
	g, packed := gzipGrant(t), compress("hello")
	for _, c := range []struct {
		path, without string
		unpacked      bool
	}{{"/token", "X-Token", false}, {"/sent", "", false}, {"/unpacked", "X-Signature", false}, {"/unpacked", "", true}} {
		var reserved int
		r := gzipRequest(t, c.path, "gzip", packed, []byte("something else"), &reserved)
		r.Header.Del(c.without)
		if err := g.Verify(&r); fault.Code(err) != "unauthorized" || reserved > 0 != c.unpacked {
			t.Errorf("%+v: got %v, with %d bytes reserved", c, err, reserved)
		}
	}

	full := errors.New("no room")
	r := gzipRequest(t, "", "gzip", packed, nil, nil)
	r.Reserve = func(int) error { return full }
	if err := g.Verify(&r); !errors.Is(err, full) {
		t.Errorf("with no memory to spare: got %v", err)
	}
}
