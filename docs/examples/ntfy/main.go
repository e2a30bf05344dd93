// Command ntfy is a channel that receives the messages of one ntfy topic, over a stream of JSON lines.
package main

import (
	"encoding/json"
	"net/url"
	"strconv"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func init() { sdk.Register(sdk.Connector{Open: open, Stream: receive}) }

func main() {}

// since is the time, on the server's clock, from which a new stream has the topic replayed.
//
// The last message's id would not do: ntfy can send a new message before it has replayed the older ones.
// A replay repeats some messages, which the host drops by their ids.
var since = sdk.Entry[int64]{Key: "since"}

// overlap allows for a message that ntfy delivers later than its time says, in seconds.
const overlap = 60

func open(c *sdk.Call, _ sdk.Open) error {
	target := sdk.Target{Endpoint: "server", Path: "/" + url.PathEscape(sdk.Setting[string](c, "topic")) + "/json"}
	if from, found := since.Lookup(c); found {
		target.Query = "since=" + strconv.FormatInt(from, 10)
	}
	// By default ntfy sends a keepalive every 45 seconds.
	c.OpenStream("topic", sdk.Request{Target: target}, sdk.StreamLines, 2*time.Minute)
	return nil
}

type line struct {
	ID      string `json:"id"`
	Time    int64  `json:"time"`
	Event   string `json:"event"`
	Topic   string `json:"topic"`
	Message string `json:"message"`
}

func receive(c *sdk.Call, e sdk.StreamEvent) error {
	if e.Event != sdk.StreamMessage {
		return nil // When the stream closes, the host shows why, and calls open again.
	}
	var l line
	if err := json.Unmarshal(e.Data, &l); err != nil {
		return err
	}
	from, found := since.Lookup(c)
	if !found {
		from = l.Time
		since.Set(c, from)
	}
	switch l.Event {
	case "open":
		c.Running("")
	case "keepalive": // It comes only after the replay.
		since.Set(c, max(from, l.Time-overlap))
	case "message":
		// ntfy does not say who published a message, so the topic stands for the sender.
		c.Emit(sdk.Message{
			MessageID: l.ID, ConversationID: l.Topic, SenderID: l.Topic, SenderVerified: new(false),
			Text: l.Message, SentAt: l.Time * 1000,
		})
	}
	return nil
}
