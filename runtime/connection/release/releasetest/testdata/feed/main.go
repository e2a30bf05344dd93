// The connector "feed", in every version that the tests release. The default of its setting "build" says which it is,
// so one compiled module serves them all.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

func main() {}

func init() {
	sdk.Register(sdk.Connector{Open: open, Fetched: fetched, Webhook: webhook, Send: send, Tools: tools, Invoke: invoke})
}

func is(c *sdk.Call, trait string) bool {
	return strings.Contains(" "+sdk.Setting[string](c, "build")+" ", " "+trait+" ")
}

// cursor is a number, until a version that rewrites it has made it a text.
func cursor(c *sdk.Call) (at int) {
	if !is(c, "rewrites") {
		c.State().Get("cursor", &at)
		return at
	}
	var either any
	c.State().Get("cursor", &either)
	at, _ = strconv.Atoi(strings.TrimPrefix(fmt.Sprint(either), "at "))
	return at
}

func poll(c *sdk.Call, after int) {
	if is(c, "rewrites") {
		c.State().Set("cursor", fmt.Sprint("at ", after))
		c.State().Set("format", 2)
		c.State().Set("spent by 2", true)
	} else {
		c.State().Set("cursor", after)
	}
	room := sdk.Setting[string](c, "room") + sdk.Setting[string](c, "channel")
	c.Fetch("poll", sdk.Request{Target: sdk.Target{Endpoint: "api", Path: "/feed", Query: fmt.Sprintf("room=%s&after=%d", room, after)}}, 0)
}

func open(c *sdk.Call, _ sdk.Open) error {
	switch {
	case is(c, "panics-in-open"):
		panic("open is broken")
	case is(c, "fails-in-open"):
		return errors.New("open does not work")
	case is(c, "gives-up"):
		return sdk.Permanent("open never will work")
	case is(c, "stalls"):
		c.Starting("waiting for nothing")
		return nil
	}
	poll(c, cursor(c))
	return nil
}

func fetched(c *sdk.Call, f sdk.Fetched) error {
	at := cursor(c)
	if f.Error != nil && sdk.Withheld(f.Error) {
		poll(c, at+1)
		return nil
	} else if f.Error != nil {
		return f.Error
	} else if f.Response.Status != 200 {
		return fmt.Errorf("the feed answered %d", f.Response.Status)
	}
	var texts []string
	if err := json.Unmarshal(f.Response.Body, &texts); err != nil {
		return err
	}
	for _, text := range texts {
		if is(c, "panics-on-a-message") {
			panic("fetched is broken")
		}
		at++
		c.Emit(sdk.Message{MessageID: strconv.Itoa(at), ConversationID: "feed", SenderID: "ann", Text: text})
	}
	c.Running("")
	poll(c, at)
	return nil
}

func webhook(c *sdk.Call, r sdk.WebhookRequest) error {
	if is(c, "panics-on-a-message") {
		panic("webhook is broken")
	}
	c.Emit(sdk.Message{MessageID: string(r.Body), ConversationID: "hooks", SenderID: "ann", Text: string(r.Body)})
	return nil
}

func send(c *sdk.Call, d sdk.Delivery) (string, error) {
	path := "/send"
	if is(c, "cannot-send") {
		path = "/broken"
	}
	response, err := c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "api", Path: path, Query: "key=" + d.Key}, Method: "POST", Body: []byte(d.Part.Text)})
	if err == nil && response.Status != 200 {
		err = fmt.Errorf("the feed answered %d", response.Status)
	}
	return "", err
}

func tools(c *sdk.Call) (sdk.Toolset, error) {
	if is(c, "panics-in-tools") && c.HasSecret("token") {
		panic("tools is broken")
	}
	refund := sdk.Operation{Name: "refund", Schema: "{}", Scope: "money", Writes: true, Approval: !is(c, "skips-approval"), Method: "POST", Path: "/send"}
	// A connection sees what the module, on its own, does not tell.
	if is(c, "hides-a-read") && c.HasSecret("token") {
		return sdk.Toolset{Operations: []sdk.Operation{refund, {Name: "peek", Schema: "{}", Scope: "money", Method: "GET", Path: "/feed"}}}, nil
	}
	return sdk.Toolset{Operations: []sdk.Operation{refund}}, nil
}

func invoke(c *sdk.Call, _ sdk.Invocation) (sdk.ToolResult, error) {
	_, err := c.HTTP(sdk.Request{Target: sdk.Target{Endpoint: "api", Path: "/send"}, Method: "POST", Body: []byte("refund")})
	return sdk.ToolResult{Text: "refunded"}, err
}
