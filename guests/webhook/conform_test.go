package main

import (
	"crypto/rand"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/settingstest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestConformance(t *testing.T) {
	connectortest.Build(t, ".").Conform(t, func(t *testing.T) connectortest.Chat {
		// A message is one request, which has been answered when Next is called.
		replies := make(chan reply, 1)
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var got reply
			if json.NewDecoder(r.Body).Decode(&got) != nil {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			replies <- got
		}))
		t.Cleanup(server.Close)
		type object = map[string]any
		write := func(c *connectortest.Connection, message object) {
			message["conversation_id"], message["sender_id"] = "c", "sam"
			body, _ := json.Marshal(message)
			post(c, sign("standard", rand.Text(), string(body), time.Now()), string(body))
		}
		var last reply
		return connectortest.Chat{
			Settings: settingstest.Pasted(connectortest.Settings{
				Config: map[string]any{"reply_url": server.URL}, Secrets: map[string]string{"secret": secret},
			}),
			Verbatim: true,
			Say:      func(c *connectortest.Connection, text string) { write(c, object{"text": text}) },
			Reply: func(c *connectortest.Connection, author, quoted, text string) {
				write(c, object{"text": text, "quotes": []abi.Quote{{Text: quoted, SenderName: author}}})
			},
			Forward: func(c *connectortest.Connection, author, text string) {
				write(c, object{"text": text, "forwarded_from": author})
			},
			Uncarried: func(c *connectortest.Connection) { write(c, object{"text": "", "attachments": []string{"a.png"}}) },
			Next: func() connectortest.Shown {
				last = <-replies
				return connectortest.Shown{Text: last.Text}
			},
			Decide: func(c *connectortest.Connection, _ connectortest.Shown, allow bool) {
				write(c, object{"approval": abi.Approval{Handle: last.Prompt, Allow: allow}})
			},
		}
	})
}
