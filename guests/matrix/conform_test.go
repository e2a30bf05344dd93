package main

import (
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/settingstest"
	"github.com/bulkhead-host/bulkhead/guests/matrix/matrixtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestConformance(t *testing.T) {
	server := matrixtest.Start(t)
	connectortest.Build(t, ".").Conform(t, func(t *testing.T) connectortest.Chat {
		bot, alice := server.Register(t), server.Register(t)
		room := alice.CreateRoom(bot, nil)
		bot.Join(room)
		return connectortest.Chat{
			Mention: bot.ID,
			Reply: func(_ *connectortest.Connection, author, quoted, text string) {
				other := server.Register(t)
				other.Call("PUT", "/profile/"+other.ID+"/displayname", object{"displayname": author}, nil)
				alice.Invite(room, other)
				other.Join(room)
				parent := object{"m.in_reply_to": object{"event_id": other.Say(room, quoted)}}
				alice.Send(room, "m.room.message", object{"msgtype": "m.text", "body": text, "m.relates_to": parent})
			},
			Uncarried: func(*connectortest.Connection) {
				alice.Send(room, "m.room.message", object{"msgtype": "org.example.new"})
			},
			Thread: func(_ *connectortest.Connection, texts []string) {
				thread := object{"rel_type": "m.thread", "event_id": alice.Say(room, texts[0])}
				for _, text := range texts[1:] {
					alice.Send(room, "m.room.message", object{"msgtype": "m.text", "body": text, "m.relates_to": thread})
				}
			},
			Settings: settingstest.Pasted(settings(server.URL, bot.Token)), Replays: true,
			Say:   func(_ *connectortest.Connection, text string) { alice.Say(room, text) },
			Share: func(_ *connectortest.Connection, name string, data []byte) { alice.Share(room, name, data) },
			Decide: func(_ *connectortest.Connection, prompt connectortest.Shown, allow bool) {
				alice.Say(room, strings.Split(prompt.Text, `"`)[map[bool]int{true: 1, false: 3}[allow]])
			},
			Next: func() (shown connectortest.Shown) {
				content := alice.Next(room, bot).Content
				shown.Pings = pings(content)
				if edited, ok := content["m.new_content"].(object); ok {
					content, shown.Pings = edited, shown.Pings || pings(edited)
				}
				if address, ok := content["url"].(string); ok {
					shown.File = alice.Download(address)
				} else {
					shown.Text, shown.Flaw = readHTML(content["formatted_body"].(string))
				}
				return shown
			},
		}
	})
}

// pings follows the specification: names in the body notify people, unless m.mentions lists who is meant.
func pings(content object) bool {
	mentions, stated := content["m.mentions"].(object)
	return !stated || len(mentions) > 0
}

func readHTML(source string) (string, error) {
	var text strings.Builder
	for decoder := xml.NewDecoder(strings.NewReader(source)); ; {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return text.String(), nil
		} else if err != nil {
			return source, err
		}
		switch token := token.(type) {
		case xml.CharData:
			text.Write(token)
		case xml.StartElement:
			if !slices.Contains([]string{"a", "strong", "em", "del", "code", "pre", "blockquote", "br"}, token.Name.Local) {
				return source, fmt.Errorf("the tag %q", token.Name.Local)
			}
		}
	}
}
