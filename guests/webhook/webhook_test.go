package main

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

const secret = "whsec_YSBrZXkgZm9yIHRoZXNlIHRlc3RzIG9ubHk="

var schemes = []string{"standard", "github", "stripe"}

func start(t *testing.T, config map[string]any) *connectortest.Connection {
	t.Helper()
	return connectortest.Build(t, ".").Start(t, connectortest.Settings{Config: config, Secrets: map[string]string{"secret": secret}})
}

// sign follows each scheme's own documents, and shares no code with the host.
func sign(scheme, id, body string, at time.Time) http.Header {
	mac := func(key []byte, text string) []byte {
		h := hmac.New(sha256.New, key)
		h.Write([]byte(text))
		return h.Sum(nil)
	}
	seconds := strconv.FormatInt(at.Unix(), 10)
	switch scheme {
	case "github":
		return http.Header{"X-Github-Delivery": {id}, "X-Hub-Signature-256": {"sha256=" + hex.EncodeToString(mac([]byte(secret), body))}}
	case "stripe":
		return http.Header{"Stripe-Signature": {"t=" + seconds + ",v1=" + hex.EncodeToString(mac([]byte(secret), seconds+"."+body))}}
	}
	key := []byte("a key for these tests only")
	return http.Header{
		"Webhook-Id": {id}, "Webhook-Timestamp": {seconds},
		"Webhook-Signature": {"v1," + base64.StdEncoding.EncodeToString(mac(key, id+"."+seconds+"."+body))},
	}
}

func post(c *connectortest.Connection, header http.Header, body string) abi.Response {
	r := httptest.NewRequest(http.MethodPost, c.HookURL(), strings.NewReader(body))
	r.Header = header
	return c.Webhook(r)
}

func TestEachSchemeStoresADeliveryOnce(t *testing.T) {
	for _, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			c := start(t, map[string]any{"scheme": scheme})
			for _, id := range []string{"evt_1", "evt_1", "evt_2"} {
				body := `{"id":"` + id + `"}`
				if response := post(c, sign(scheme, id, body, time.Now()), body); response.Status != 200 {
					t.Fatalf("%d %s", response.Status, response.Body)
				}
			}
			want := []abi.Message{
				{MessageID: "evt_1", ConversationID: "default", SenderID: "webhook", Text: `{"id":"evt_1"}`},
				{MessageID: "evt_2", ConversationID: "default", SenderID: "webhook", Text: `{"id":"evt_2"}`},
			}
			if got := c.Messages(); !reflect.DeepEqual(got, want) {
				t.Errorf("stored %+v", got)
			}
		})
	}
}

func TestAGitHubEventInAFormArrivesAsJSON(t *testing.T) {
	const event = `{"zen": "1 + 1 & 100%"}`
	c, form := start(t, map[string]any{"scheme": "github"}), "payload="+url.QueryEscape(event)
	expect.Equal(t, post(c, sign("github", "1", form, time.Now()), form).Status, 200)
	expect.Equal(t, c.NextMessage().Text, event)
}

func TestAStandardWebhookNeedsItsID(t *testing.T) {
	c := start(t, nil)
	response := post(c, sign("standard", "", "hello", time.Now()), "hello")
	expect.Equal(t, []int{response.Status, len(c.Messages())}, []int{400, 0})
	expect.Contains(t, string(response.Body), "Webhook-Id")
}

func TestBadProofsStoreNothing(t *testing.T) {
	for i, scheme := range schemes {
		t.Run(scheme, func(t *testing.T) {
			c, now := start(t, map[string]any{"scheme": scheme}), time.Now()
			refused := func(header http.Header, cause string) {
				t.Helper()
				if r := post(c, header, "hello"); r.Status != 401 || !strings.Contains(string(r.Body), cause) {
					t.Errorf("got %d %q, want 401 and %q", r.Status, r.Body, cause)
				}
			}
			refused(http.Header{}, "no signature")
			refused(sign(schemes[(i+1)%3], "1", "hello", now), "no signature")
			refused(sign(scheme, "1", "hello ", now), "does not match")
			if scheme != "github" {
				refused(sign(scheme, "1", "hello", now.Add(-10*time.Minute)), "within 300 s")
				refused(sign(scheme, "1", "hello", now.Add(10*time.Minute)), "within 300 s")
			}
			if got := c.Messages(); len(got) > 0 {
				t.Errorf("stored %+v", got)
			}
		})
	}
}

func TestBodies(t *testing.T) {
	c := start(t, nil)
	const ids = `"conversation_id":"c","sender_id":"s"`
	own := func(m abi.Message) *abi.Message {
		m.ConversationID, m.SenderID = "c", "s"
		return &m
	}
	for name, test := range map[string]struct {
		body string
		want *abi.Message // nil for a body that is kept whole
	}{
		"every field": {
			`{` + ids + `,"message_id":"m","text":"hi","sender_name":"Sam","thread_id":"t","reply_to":"r","private":true}`,
			own(abi.Message{MessageID: "m", Text: "hi", SenderName: "Sam", ThreadID: "t", ReplyTo: "r", Private: true}),
		},
		"long number":     {`{` + ids + `,"message_id":12345678901234567890,"text":"hi"}`, own(abi.Message{MessageID: "12345678901234567890", Text: "hi"})},
		"nulls":           {`{` + ids + `,"thread_id":null,"sender_name":null,"text":"hi"}`, own(abi.Message{Text: "hi"})},
		"byte order mark": {"\uFEFF{" + ids + `,"text":"hi"}` + "\r\n", own(abi.Message{Text: "hi"})},
		"escaped NUL":     {`{` + ids + `,"text":"a\u0000b"}`, own(abi.Message{Text: "a\x00b"})},
		"command":         {`{` + ids + `,"text":"/New  topic"}`, own(abi.Message{Text: "/New  topic", Command: &abi.Command{Name: "new", Arguments: "topic"}})},
		"command on two lines": {
			`{` + ids + `,"text":"/new\r\ntopic"}`, own(abi.Message{Text: "/new\r\ntopic", Command: &abi.Command{Name: "new", Arguments: "topic"}}),
		},
		"approval":      {`{` + ids + `,"approval":{"handle":"h","allow":true}}`, own(abi.Message{Approval: &abi.Approval{Handle: "h", Allow: true}})},
		"plain text":    {body: "deploy finished"},
		"empty":         {body: ""},
		"list":          {body: `[1,2]`},
		"no sender":     {body: `{"conversation_id":"c","text":"hi"}`},
		"wrong type":    {body: `{` + ids + `,"text":{"body":"hi"}}`},
		"NUL":           {body: "a\x00b"},
		"invalid UTF-8": {body: "caf\xe9 \xff"},
		"at the limit":  {body: strings.Repeat("a", 1<<20)},
	} {
		if r := post(c, sign("standard", name, test.body, time.Now()), test.body); r.Status != 200 {
			t.Fatalf("%s: %d %s", name, r.Status, r.Body)
		}
		want := abi.Message{ConversationID: "default", SenderID: "webhook", Text: test.body}
		if test.want != nil {
			want = *test.want
		}
		if want.MessageID == "" {
			want.MessageID = name
		}
		if got := c.NextMessage(); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: stored %.400s", name, fmt.Sprintf("%+v", got))
		}
	}
}

func TestRefusedRequests(t *testing.T) {
	c := start(t, nil)
	for body, want := range map[string]int{
		strings.Repeat("a", 1<<20+1): 413,
		`{"conversation_id":"` + strings.Repeat("c", abi.MaxID+1) + `","sender_id":"s","text":"hi"}`: 400,
	} {
		if r := post(c, sign("standard", "1", body, time.Now()), body); r.Status != want {
			t.Errorf("got %d %s, want %d", r.Status, r.Body, want)
		}
	}
	for method, path := range map[string]string{http.MethodGet: "", http.MethodPost: "/other"} {
		if r := c.Webhook(httptest.NewRequest(method, c.HookURL()+path, nil)); r.Status != 404 {
			t.Errorf("%s %q got %d", method, path, r.Status)
		}
	}
	if got := c.Messages(); len(got) > 0 {
		t.Errorf("stored %d messages", len(got))
	}
}

func TestASecretInTheWrongFormIsExplained(t *testing.T) {
	err := connectortest.Build(t, ".").Check(connectortest.Settings{Secrets: map[string]string{"secret": "my own words!"}})
	if err == nil || !strings.Contains(err.Error(), "whsec_ followed by base64") {
		t.Errorf("got %v", err)
	}
}
