package main

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/datatest"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// summary lists what a message carries, on one line.
func summary(m abi.Message) string {
	parts := []string{m.Text}
	for _, a := range m.Attachments {
		parts = append(parts, fmt.Sprintf("file %s %s %s%s", a.Ref, a.Name, a.MediaType, map[bool]string{true: " quoted"}[a.Quoted]))
	}
	for _, q := range m.Quotes {
		parts = append(parts, "quote "+q.SenderName+": "+q.Text)
	}
	for _, what := range m.Omitted {
		parts = append(parts, "omitted "+what)
	}
	if m.ForwardedFrom != "" {
		parts = append(parts, "from "+m.ForwardedFrom)
	}
	if m.Album != "" {
		parts = append(parts, "album "+m.Album)
	}
	return joined(" / ", parts...)
}

func decode(t *testing.T, fields string) (decoded object) {
	t.Helper()
	testenv.Check(t, json.Unmarshal([]byte("{"+fields+"}"), &decoded))
	return decoded
}

const (
	fromAda      = `"message_id":3, "from":{"id":8,"first_name":"Ada","last_name":"L"}`
	aChecklist   = `"checklist":{"title":"Trip","tasks":[{"id":1,"text":"Tickets","completion_date":5},{"id":2,"text":"Bags"}]}`
	aPoll        = `"poll":{"question":"Lunch?","options":[{"persistent_id":"a","text":"Soup","voter_count":2},{"persistent_id":"b","text":"Pie"}]}`
	byHiddenUser = `{"type":"hidden_user","sender_user_name":"Bo"}`
)

// samples has a message's fields, and the summary of what arrives.
var samples = [][2]string{
	{`"text":"see here", "entities":[{"type":"text_link","offset":4,"length":4,"url":"https://a.example/"}], "link_preview_options":{"url":"https://a.example/"}`, "see [here](https://a.example/)"},
	{`"text":"this", "link_preview_options":{"url":"https://a.example/x"}`, "this\nhttps://a.example/x"},
	{`"text":"a.example", "link_preview_options":{"url":"http://a.example/"}`, "a.example"},
	{`"text":"x", "link_preview_options":{"is_disabled":true}`, "x"},
	{`"text":"News", "reply_markup":{"inline_keyboard":[[{"text":"Read","url":"https://a.example"}]]}`, "News\nButton: Read https://a.example"},
	{`"text":"Ad", "suggested_post_info":{"state":"pending"}`, "Ad / omitted the price and date of a suggested post"},
	{`"rich_message":{"blocks":[{"type":"heading","text":"Plan"},{"type":"paragraph","text":["Go ",{"type":"url","text":"there","url":"https://a.example"}]},
		{"type":"list","items":[{"label":"1.","has_checkbox":true,"blocks":[{"type":"paragraph","text":"Pack"}]}]},
		{"type":"table","cells":[[{"text":"a"},{}]]},{"type":"hologram"}]}`,
		"# Plan\n\nGo [there](https://a.example)\n\n1. [ ] Pack\n\n| a |  | / omitted a block of the kind \"hologram\""},

	{`"photo":[{"file_id":"s"},{"file_id":"l"}], "media_group_id":"9", "caption":"old", "caption_entities":[{"type":"strikethrough","offset":0,"length":3}]`,
		"~~old~~ / file l photo.jpg image/jpeg / album 9"},
	{`"photo":[{"file_id":"p"}], "live_photo":{"file_id":"v"}`, "file p photo.jpg image/jpeg / file v live-photo.mp4 video/mp4"},
	{`"document":{"file_id":"d","file_name":"sales.csv","mime_type":"text/csv"}`, "file d sales.csv text/csv"},
	{`"animation":{"file_id":"a"}, "document":{"file_id":"a"}`, "file a animation.mp4 video/mp4"},
	{`"audio":{"file_id":"a","performer":"Ada","title":"Song"}`, "file a Ada - Song.mp3 audio/mpeg"},
	{`"voice":{"file_id":"v"}`, "file v voice.ogg audio/ogg"},
	{`"voice":{"file_id":"v","mime_type":"audio/mp4"}`, "file v voice.m4a audio/mp4"},
	{`"video":{"file_id":"v"}`, "file v video.mp4 video/mp4"},
	{`"video_note":{"file_id":"v"}`, "file v video-note.mp4 video/mp4"},
	{`"sticker":{"file_id":"s","emoji":"👍"}`, "👍 / file s sticker.webp image/webp"},
	{`"sticker":{"file_id":"s","is_video":true}`, "file s sticker.webm video/webm"},
	{`"sticker":{"file_id":"s","is_animated":true}`, "file s sticker.tgs application/x-tgsticker"},
	{`"paid_media":{"paid_media":[{"type":"photo","photo":[{"file_id":"p"}]},{"type":"preview"}]}`, "file p photo.jpg image/jpeg / omitted paid media that is locked"},

	{`"location":{"latitude":1.5,"longitude":-2}`, "geo:1.500000,-2.000000"},
	{`"location":{"latitude":1,"longitude":2,"live_period":60}`, "geo:1.000000,2.000000 / omitted the later positions of a live location"},
	{`"venue":{"title":"Café","address":"1 High St","location":{"latitude":1,"longitude":2}}`, "Place: Café, 1 High St\ngeo:1.000000,2.000000"},
	{`"contact":{"first_name":"Ada","phone_number":"+123","vcard":"EMAIL:a@a.example"}`, "Contact: Ada, +123\nEMAIL:a@a.example"},
	{aPoll, "Poll: Lunch?\n- Soup (votes: 2)\n- Pie"},
	{`"poll":{"question":"Who?","description":"Guess","media":{"photo":[{"file_id":"p"}]},"options":[{"text":"Ada"}],"correct_option_ids":[0],"explanation":"Easy"}`,
		"Poll: Who?\nGuess\n- Ada (correct)\nEasy / file p photo.jpg image/jpeg"},
	{aChecklist, "Checklist: Trip\n- [x] Tickets\n- [ ] Bags"},
	{`"dice":{"emoji":"🎲","value":4}`, "Dice: 🎲 shows 4"},
	{`"game":{"title":"Chess","description":"Two players"}`, "Game: Chess\nTwo players"},
	{`"invoice":{"title":"Tea","currency":"USD","total_amount":145}`, "Invoice: Tea\nTotal: 145 in the smallest unit of USD"},
	{`"story":{"id":1}`, "omitted a story"},
	{`"giveaway":{}`, "omitted a giveaway"},
	{`"giveaway_winners":{}`, "omitted the winners of a giveaway"},
	{`"hologram":{}, "effect_id":"1"`, `omitted a message of the kind "hologram"`},
	{`"hologram":{}, "caption":"look"`, `look / omitted a message of the kind "hologram"`},
	{``, "omitted a kind of message that Telegram does not show to bots"},

	{`"text":"x", "forward_origin":` + byHiddenUser, "x / from Bo"},
	{`"text":"x", "forward_origin":{"type":"user","sender_user":{"first_name":"Ada"}}`, "x / from Ada"},
	{`"text":"x", "forward_origin":{"type":"chat","sender_chat":{"title":"Club"}}`, "x / from Club"},
	{`"text":"x", "forward_origin":{"type":"channel","chat":{"title":"News"},"author_signature":"Bo"}`, "x / from News (Bo)"},
	{`"text":"x", "forward_origin":{"type":"new"}`, "x / from someone"},

	{`"text":"Is this right?", "reply_to_message":{` + fromAda + `,"text":"The gate code is 4471"}`, "Is this right? / quote Ada L: The gate code is 4471"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,"text":"one two"}, "quote":{"text":"two"}`, "? / quote Ada L: two"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,"text":"x","forward_origin":` + byHiddenUser + `}`, "? / quote Bo: x"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,"voice":{"file_id":"v"}}`, "? / file v voice.ogg audio/ogg quoted / quote Ada L: "},
	{`"text":"?", "reply_to_message":{` + fromAda + `,"story":{}}`, "? / quote Ada L:  / omitted a story, in the message that it replies to"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,"hologram":{}}`, "? / omitted the content of the message that it replies to"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,"forum_topic_created":{}}`, "?"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,` + aChecklist + `}, "reply_to_checklist_task_id":2`, "? / quote Ada L: A task of the checklist “Trip”: Bags"},
	{`"text":"?", "reply_to_message":{` + fromAda + `,` + aPoll + `}, "reply_to_poll_option_id":"b"`, "? / quote Ada L: An option of the poll “Lunch?”: Pie"},
	{`"text":"?", "external_reply":{"origin":` + byHiddenUser + `,"photo":[{"file_id":"p"}]}, "quote":{"text":"far away"}`,
		"? / file p photo.jpg image/jpeg quoted / quote Bo: far away"},
	{`"text":"?", "reply_to_story":{"id":1}`, "? / omitted the story that it replies to"},
}

func TestEachKindOfMessage(t *testing.T) {
	c, server := start(t)
	for _, sample := range samples {
		server.Push("message", with(server.Message(7, 7, ""), decode(t, sample[0])))
		if got := summary(c.NextMessage()); got != sample[1] {
			t.Errorf("%s\narrives as %q, not %q", sample[0], got, sample[1])
		}
	}
}

func TestNoticesAreDropped(t *testing.T) {
	c, server := start(t)
	for _, field := range noticeFields {
		if !strings.HasPrefix(field, "migrate") {
			server.Push("message", with(server.Message(7, 7, ""), object{field: object{}, "a_new_detail": 1}))
		}
	}
	server.PushText(7, 7, "last")
	expect.Equal(t, summary(c.NextMessage()), "last")
}

// apiTypes are the types in the Bot API's description.
type apiTypes map[string]struct {
	Subtypes []string
	Fields   []struct {
		Name, Description string
		Types             []string
	}
}

func readTypes(t *testing.T) apiTypes {
	var description struct{ Types apiTypes }
	testenv.Check(t, json.Unmarshal(datatest.Read(t, "telegram-bot-api.json"), &description))
	return description.Types
}

func TestEveryFieldOfAMessageIsAccountedFor(t *testing.T) {
	sampled := object{}
	for _, sample := range samples {
		with(sampled, decode(t, sample[0]))
	}
	fields := readTypes(t)["Message"].Fields
	expect.Equal(t, len(fields) > 100, true)
	for _, field := range fields {
		if sampled[field.Name] == nil && !slices.Contains(noticeFields, field.Name) && !slices.Contains(envelopeFields, field.Name) {
			t.Errorf("%s has no sample, and is neither a notice nor part of the envelope: %s", field.Name, field.Description)
		}
	}
}

func TestEveryBlockAndStyleOfARichMessageKeepsItsContent(t *testing.T) {
	types := readTypes(t)
	c, server := start(t)
	for _, name := range slices.Concat(types["RichBlock"].Subtypes, types["RichText"].Subtypes) {
		var want []string
		mark := func() string {
			want = append(want, fmt.Sprintf("<%d>", len(want)))
			return want[len(want)-1]
		}
		value := object{}
		for _, field := range types[name].Fields {
			switch kind := field.Types[0]; {
			case field.Name == "type":
				value["type"] = strings.Split(field.Description, `"`)[1]
			case kind == "RichText" || slices.Contains([]string{"url", "expression", "alternative_text", "email_address", "phone_number"}, field.Name):
				value[field.Name] = mark()
			case kind == "RichBlockCaption":
				value[field.Name] = object{"text": mark(), "credit": mark()}
			case kind == "Array of RichBlock":
				value[field.Name] = []object{{"type": "paragraph", "text": mark()}}
			case kind == "Array of RichBlockListItem":
				value[field.Name] = []object{{"blocks": []object{{"type": "paragraph", "text": mark()}}}}
			case kind == "Array of Array of RichBlockTableCell":
				value[field.Name] = [][]object{{{"text": mark()}}}
			case kind == "Array of PhotoSize":
				value[field.Name] = []object{{"file_id": mark()}}
			case kind == "Location":
				value[field.Name], want = object{"latitude": 3}, append(want, "geo:3")
			case len(types[kind].Fields) > 0 && types[kind].Fields[0].Name == "file_id":
				value[field.Name] = object{"file_id": mark()}
			}
		}
		if !strings.HasPrefix(name, "RichBlock") {
			value = object{"type": "paragraph", "text": value}
		}
		blocks := []object{value, {"type": "paragraph", "text": "end"}}
		server.Push("message", with(server.Message(7, 7, ""), object{"rich_message": object{"blocks": blocks}}))
		m := c.NextMessage()
		if got := summary(m); len(m.Omitted) > 0 || slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(got, part) }) {
			t.Errorf("%s: %v arrives as %q", name, value, got)
		}
	}
}

func TestTooManyFilesAreNamed(t *testing.T) {
	c, server := start(t)
	blocks := slices.Repeat([]object{{"type": "photo", "photo": []object{{"file_id": "p"}}}}, 50)
	server.Push("message", with(server.Message(7, 7, ""), object{"rich_message": object{"blocks": blocks}}))
	m := c.NextMessage()
	expect.Equal(t, []any{len(m.Attachments), m.Omitted}, []any{32, []string{"the files after the first 32"}})
}

func TestEntities(t *testing.T) {
	for _, test := range []struct {
		text     string
		entities []entity
		want     string
	}{
		{"a b", []entity{{Type: "bold", Length: 1}, {Type: "italic", Offset: 2, Length: 1}, {Type: "url", Length: 3}}, "a b"},
		{"👋 ls x", []entity{{Type: "code", Offset: 3, Length: 2}, {Type: "spoiler", Offset: 6, Length: 1}}, "👋 `ls` ||x||"},
		{"ab", []entity{{Type: "strikethrough", Length: 1}, {Type: "text_link", Length: 2, URL: "u"}, {Type: "spoiler", Offset: 1, Length: 1}}, "[~~a~~||b||](u)"},
		{"runx=1now", []entity{{Type: "pre", Offset: 3, Length: 3, Language: "go"}}, "run\n```go\nx=1\n```\nnow"},
		{"a\nb\nc", []entity{{Type: "expandable_blockquote", Length: 3}, {Type: "spoiler", Offset: 2, Length: 1}}, "> a\n> ||b||\nc"},
		{"Ada", []entity{{Type: "text_mention", Length: 3, User: user{ID: 8}}}, "[Ada](tg://user?id=8)"},
		{"noon", []entity{{Type: "date_time", Length: 4, Time: 43200}}, "noon (1970-01-01T12:00:00Z)"},
		{"ab", []entity{{Type: "code", Offset: -1, Length: 2}, {Type: "code", Offset: 1, Length: 2}, {Type: "code", Offset: 9, Length: 1}}, "ab"},
	} {
		expect.Equal(t, marked(test.text, test.entities), test.want)
	}
}

func TestOtherPeoplesWordsGiveNoCommandOrMention(t *testing.T) {
	c, server := start(t)
	const (
		order   = `"text":"/stop @mybot", "entities":[{"type":"mention","offset":6,"length":6}`
		mention = `{"type":"paragraph","text":{"type":"mention","text":"@mybot","username":"mybot"}}`
	)
	for fields, addressed := range map[string]bool{
		order + `]`: true,
		order + `], "forward_origin":` + byHiddenUser:                                   false,
		order + `,{"type":"blockquote","offset":0,"length":12}]`:                        false,
		`"text":"hm", "reply_to_message":{` + fromAda + `,` + order + `]}`:              false,
		`"text":"hm", "quote":{` + order + `]}`:                                         false,
		`"rich_message":{"blocks":[` + mention + `]}`:                                   true,
		`"rich_message":{"blocks":[{"type":"blockquote","blocks":[` + mention + `]}]}`:  false,
		`"rich_message":{"blocks":[` + mention + `]}, "forward_origin":` + byHiddenUser: false,
	} {
		server.Push("message", with(server.Message(-5, 7, ""), decode(t, fields)))
		if m := c.NextMessage(); *m.Addressed != addressed || !addressed && m.Command != nil {
			t.Errorf("%s arrives as addressed %t, with the command %v", fields, *m.Addressed, m.Command)
		}
	}
}

func TestTheStandInsKindsOfMessage(t *testing.T) {
	c, server := start(t)
	server.PushReply(-5, 7, "sure?", server.Message(-5, telegramtest.BotID, "yes"))
	expect.Equal(t, summary(c.NextMessage()), "sure? / quote User: yes")
	server.PushForward(7, 7, "Bo", "hi")
	expect.Equal(t, summary(c.NextMessage()), "hi / from Bo")

	server.PushAlbum(7, 7, "both", []byte("one"), []byte("two"))
	server.PushVoice(7, 7, []byte("OggS"))
	server.PushDocument(7, 7, "total?", "sales.csv", "text/csv", []byte("1,2"))
	var albums []string
	for _, want := range []string{"both image/jpeg one", " image/jpeg two", " audio/ogg OggS", "total? text/csv 1,2"} {
		m := c.NextMessage()
		file, data, err := c.Attachment(m.Attachments[0])
		testenv.Check(t, err)
		expect.Equal(t, fmt.Sprintf("%s %s %s", m.Text, file.MediaType, data), want)
		albums = append(albums, m.Album)
	}
	expect.Equal(t, albums[0] != "" && albums[1] == albums[0] && albums[2] == "", true)
}
