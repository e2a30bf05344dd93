package main

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/settingstest"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

var (
	// Telegram finds no mention in code, in a tag or within an address.
	inert = regexp.MustCompile(`(?s)<code[^>]*>.*?</code>|<pre>.*?</pre>|https://example\.com/@`)
	tag   = regexp.MustCompile(`<[^>]*>`)
	ping  = regexp.MustCompile(`(^|\W)@\w`)
)

const mention = "@" + telegramtest.Username

func TestConformance(t *testing.T) {
	connectortest.Build(t, ".").Conform(t, func(t *testing.T) connectortest.Chat {
		server := telegramtest.Start(t)
		var last telegramtest.Request
		read := 0
		// inGroup returns a message in which Telegram has marked any mention of the bot.
		inGroup := func(sender int64, text string) object {
			message := server.Message(-5, sender, text)
			if at := strings.Index(text, mention); at >= 0 {
				message["entities"] = []object{{"type": "mention", "offset": at, "length": len(mention)}}
			}
			return message
		}
		return connectortest.Chat{
			Mention: mention,
			Reply: func(_ *connectortest.Connection, author, quoted, text string) {
				server.PushReply(-5, 7, text, with(inGroup(8, quoted), object{"from": object{"id": 8, "first_name": author}}))
			},
			Forward: func(_ *connectortest.Connection, author, text string) {
				server.Push("message", with(inGroup(7, text), object{"forward_origin": object{"type": "hidden_user", "sender_user_name": author}}))
			},
			Uncarried: func(*connectortest.Connection) {
				server.Push("message", with(inGroup(7, ""), object{"story": object{"id": 1}}))
			},
			Settings: settingstest.Pasted(settings(server)), Replays: true,
			Say: func(_ *connectortest.Connection, text string) { server.PushText(7, 7, text) },
			Next: func() (shown connectortest.Shown) {
				last = append(server.Sent(), server.Requests("editMessageText")...)[read]
				read++
				if file, ok := last.Params["document"].(telegramtest.File); ok {
					return connectortest.Shown{File: file.Data}
				}
				if last.Param("parse_mode") != "HTML" {
					shown.Flaw = errors.New("its markup was refused")
				}
				shown.Text = last.Text()
				shown.Pings = ping.MatchString(tag.ReplaceAllString(inert.ReplaceAllString(last.Param("text"), " "), ""))
				return shown
			},
			Decide: func(_ *connectortest.Connection, _ connectortest.Shown, allow bool) {
				server.Tap(last, 7, map[bool]string{true: "Approve", false: "Deny"}[allow])
			},
			Share: func(_ *connectortest.Connection, name string, data []byte) {
				server.AddFile("f", data)
				message := server.Message(7, 7, "")
				message["document"] = object{"file_id": "f", "file_name": name}
				server.Push("message", message)
			},
		}
	})
}
