package sdk_test

import (
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// A real connector passes its handlers to Register, and is tested with package
// connectortest. In these examples, TestHost calls one and prints what it did.
func Example() {
	connector := sdk.Connector{Webhook: func(c *sdk.Call, r sdk.WebhookRequest) error {
		c.Emit(sdk.Message{MessageID: r.Headers["x-id"], ConversationID: "lobby", SenderID: "ada", Text: string(r.Body)})
		c.Respond(sdk.Response{Status: 202})
		return nil
	}}

	sdk.TestHost{}.Run(connector, "webhook", sdk.WebhookRequest{Headers: map[string]string{"x-id": "1"}, Body: []byte("Hello")})
	// Output:
	// emit {"text": "Hello", "sender_id": "ada", "message_id": "1", "conversation_id": "lobby"}
	// respond {"status": 202}
}

// The Approval and Command hooks fill in each message that is emitted.
func ExampleConnector() {
	connector := sdk.Connector{
		Webhook: func(c *sdk.Call, r sdk.WebhookRequest) error {
			c.Emit(sdk.Message{ConversationID: "c", SenderID: "s", Text: string(r.Body)})
			return nil
		},
		Approval: func(m sdk.Message) *sdk.Approval { return sdk.TypedApproval(m.Text) },
		Command:  func(m sdk.Message) *sdk.Command { return sdk.TypedCommand(m.Text, false) },
	}

	sdk.TestHost{}.Run(connector, "webhook", sdk.WebhookRequest{Body: []byte("!stop")})
	sdk.TestHost{}.Run(connector, "webhook", sdk.WebhookRequest{Body: []byte("deny abcd2345")})
	// Output:
	// emit {"text": "!stop", "command": {"name": "stop"}, "sender_id": "s", "message_id": "", "conversation_id": "c"}
	// emit {"text": "deny abcd2345", "approval": {"allow": false, "handle": "ABCD2345"}, "sender_id": "s", "message_id": "", "conversation_id": "c"}
}

func ExampleEntry() {
	cursor := sdk.Entry[int]{Key: "cursor"}
	polling := sdk.Entry[bool]{Key: "polling", Volatile: true}
	connector := sdk.Connector{Open: func(c *sdk.Call, _ sdk.Open) error {
		fmt.Println(cursor.Lookup(c))
		cursor.Set(c, 7)
		fmt.Println(cursor.Get(c))
		polling.Delete(c)
		return nil
	}}

	sdk.TestHost{}.Run(connector, "open", sdk.Open{})
	// Output:
	// 0 false
	// 7
	// state.set {"key": "cursor", "value": h'07'}
	// state.delete {"key": "polling", "volatile": true}
}

func ExampleSetting() {
	connector := sdk.Connector{Open: func(c *sdk.Call, _ sdk.Open) error {
		c.Running(fmt.Sprintf("Mode %s, port %d.", sdk.Setting[string](c, "mode"), sdk.Setting[int](c, "port")))
		return nil
	}}

	sdk.TestHost{Settings: map[string]any{"mode": "poll"}}.Run(connector, "open", sdk.Open{})
	// Output: status {"detail": "Mode poll, port 0.", "status": "running"}
}

func ExampleSettings() {
	type settings struct {
		Server string `json:"server"`
		Port   int    `json:"port"`
	}
	connector := sdk.Connector{Open: func(c *sdk.Call, _ sdk.Open) error {
		s := sdk.Settings[settings](c)
		c.Starting(fmt.Sprintf("Connecting to %s:%d.", s.Server, s.Port))
		return nil
	}}

	sdk.TestHost{Settings: map[string]any{"server": "chat.example", "port": 6697}}.Run(connector, "open", sdk.Open{})
	// Output: status {"detail": "Connecting to chat.example:6697.", "status": "starting"}
}

func ExampleCall_Download() {
	connector := sdk.Connector{Attachment: func(c *sdk.Call, a sdk.Attachment) (sdk.File, error) {
		return c.Download(sdk.Target{Endpoint: "files", Path: "/" + a.Ref})
	}}

	saved := sdk.Response{Status: 200, File: &sdk.File{Handle: "h1", MediaType: "application/octet-stream"}}
	sdk.TestHost{Response: saved}.Run(connector, "attachment", sdk.Attachment{Ref: "42"})
	sdk.TestHost{Response: sdk.Response{Status: 404}}.Run(connector, "attachment", sdk.Attachment{Ref: "43"})
	// Output:
	// result {"handle": "h1"}
	// error {"code": "failed", "message": "the download was answered with HTTP 404"}
}

func ExampleAppendFiles() {
	parts, _ := sdk.AppendFiles([]sdk.Part{{Text: "Here they are."}}, []sdk.File{{Name: "a.pdf"}, {Name: "b.pdf"}})
	fmt.Println(parts[0].Text, parts[1].File.Name, parts[2].File.Name)

	_, err := sdk.AppendFiles(nil, nil)
	fmt.Println(err, sdk.ErrorOf(err).Permanent)
	// Output:
	// Here they are. a.pdf b.pdf
	// the message has no text and no file true
}

func ExampleButtonData() {
	approve, deny := sdk.ButtonData("ABCD2345")
	for _, pressed := range []string{approve, deny, "y:", "another button"} {
		fmt.Printf("%+v\n", sdk.ButtonApproval(pressed))
	}
	// Output:
	// &{Handle:ABCD2345 Allow:true}
	// &{Handle:ABCD2345 Allow:false}
	// <nil>
	// <nil>
}

func ExampleTypedCommand() {
	for _, text := range []string{"bot: session 7", "!new", "bot: new idea", "stop"} {
		fmt.Printf("%+v\n", sdk.TypedCommand(sdk.CutName(text, "bot")))
	}
	// Output:
	// &{Name:session Arguments:7}
	// &{Name:new Arguments:}
	// <nil>
	// <nil>
}

func ExampleErrorOf() {
	err := fmt.Errorf("sending: %w", sdk.RetryAfter(2*time.Second, "too many requests"))
	fmt.Println(sdk.ErrorOf(err).RetryAfterMS, sdk.ErrorOf(nil).RetryAfterMS)
	// Output: 2000 0
}

func ExampleWithheld() {
	for _, code := range []string{sdk.CodeTooLarge, sdk.CodePoisoned, sdk.CodeUnreachable} {
		fmt.Println(code, sdk.Withheld(&sdk.Error{Code: code}))
	}
	// Output:
	// too_large true
	// poisoned true
	// unreachable false
}
