package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

// The connector runs as WebAssembly, in the host's own sandbox, under its manifest.
func TestAMessageAndItsReply(t *testing.T) {
	posted := make(chan string, 1)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		posted <- fmt.Sprint(r.URL.Path, " ", r.Header.Get("Authorization"), " ", string(body))
		fmt.Fprint(w, `{"id": "2"}`)
	}))
	defer api.Close()
	c := connectortest.Build(t, ".").Start(t, connectortest.Settings{
		Config:  map[string]any{"api_base": api.URL},
		Secrets: map[string]string{"secret": "webhook-secret", "token": "api-token"},
	})

	request := httptest.NewRequest("POST", "/", strings.NewReader(`{"id": "1", "chat": "lobby", "from": "ada", "text": "Hello"}`))
	request.Header.Set("X-Secret", "webhook-secret")
	if response := c.Webhook(request); response.Status != 200 {
		t.Fatalf("the webhook got %d %s", response.Status, response.Body)
	}
	if message := c.NextMessage(); message.SenderID != "ada" || message.Text != "Hello" {
		t.Errorf("received %+v", message)
	}

	if result := c.Send(abi.Outgoing{ConversationID: "lobby", Text: "Hi"}); result.Outcome != connectortest.Sent {
		t.Fatalf("the reply was not sent: %s", result.Reason)
	}
	if got := <-posted; got != `/messages Bearer api-token {"chat":"lobby","text":"Hi"}` {
		t.Errorf("the API got %s", got)
	}
}
