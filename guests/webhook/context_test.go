package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestNothingInAMessageIsLostInSilence(t *testing.T) {
	c := start(t, nil)
	var many []string
	for i := range 150 {
		many = append(many, fmt.Sprintf(`"k%d":1`, i))
	}
	for i, test := range []struct {
		fields string
		want   abi.Message
		note   string
	}{
		{`"reply_to":4, "quotes":[{"text":"4471","sender_name":"Grace","forwarded":true}], "album":9, "omitted":["a photo"]`,
			abi.Message{ReplyTo: "4", Quotes: []abi.Quote{{Text: "4471", SenderName: "Grace", Forwarded: true}}, Album: "9", Omitted: []string{"a photo"}}, ""},
		{`"forwardedFrom":"Grace"`, abi.Message{ForwardedFrom: "Grace"}, `is read as "forwarded_from"`},
		{`"forwarded_from":{"id":1}`, abi.Message{ForwardedFrom: "someone"}, "is no name"},
		{`"forwarded_from":false, "tags":[]`, abi.Message{}, `"tags" is not a key`},
		{`"forwarded_from":"Grace", "approval":{"handle":"h","allow":true}`, abi.Message{ForwardedFrom: "Grace"}, "since the message is forwarded"},
		{`"quotes":[{"body":"4471"}]`, abi.Message{Omitted: []string{`the request's field "quotes"`}}, `"quotes" is ignored`},
		{`"quote":"4471", "album":{"a":1}`, abi.Message{Omitted: []string{`the request's fields "quote", "album"`}}, `is "quotes" meant?`},
		{strings.Join(many, ","), abi.Message{Omitted: []string{`the request's fields "k100", "k101", "k102", "k103", "k104", and 145 more`}}, `"k0" is not a key`},
	} {
		id, body := fmt.Sprint(i), `{"conversation_id":"c", "sender_id":"s", "text":"hi", `+test.fields+`}`
		var got receipt
		testenv.Check(t, json.Unmarshal(post(c, sign("standard", id, body, time.Now()), body).Body, &got))
		expect.Contains(t, strings.Join(got.Notes, "\n"), test.note)
		want := test.want
		want.MessageID, want.ConversationID, want.SenderID, want.Text = id, "c", "s", "hi"
		expect.Equal(t, c.NextMessage(), want)
	}
}

func TestPlainTextInUTF16IsReadable(t *testing.T) {
	expect.Equal(t, read([]byte("\xff\xfeh\x00i\x00")).message.Text, "hi")
}
