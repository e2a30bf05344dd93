package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

func TestTheResponseSaysHowABodyWasReadAndWhy(t *testing.T) {
	c := start(t, nil)
	const ids, hi, private = `"conversation_id":"c","sender_id":"s"`, `{"conversation_id":"c","sender_id":"s","text":"hi"`, "private message"
	inUTF16 := testenv.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(hi + `,"private":true}`))(t)
	for i, test := range []struct{ body, as, why string }{
		{hi + `}`, asMessage, ""},
		{`{"Conversation_ID":"c","SENDER_ID":"s","text":"hi","private":false}`, asMessage, ""},
		{hi + ",\r\n}", asMessage, "trailing comma"},
		{hi + `,"private":true,}`, private, "trailing comma"},
		{hi + `,"private":"true"}`, private, `"private" is "true", and is read as true`},
		{hi + `,"private":1}`, private, "read as true"},
		{hi + `,"private":"False"}`, asMessage, "read as false"},
		{hi + `,"pirvate":true}`, private, `"pirvate" is read as "private"`},
		{hi + `,"isPrivate":"yes"}`, private, `"isPrivate" is read as "private"`},
		{hi + `,"mood":"fine"}`, asMessage, `"mood" is not a key`},
		{hi + `,"thraed_id":"t"}`, asMessage, `is "thread_id" meant?`},
		{"\uFEFF" + hi + `}`, asMessage, "byte order mark"},
		{inUTF16, private, "UTF-16"},
		{`{` + ids + `,"text":7}`, asMessage, `"text" is a number`},
		{`{` + ids + ",\"text\":\"two\nlines,}\"}", asMessage, "line break"},
		{`{` + ids + ",\"text\":\"caf\xe9\"}", asMessage, "not UTF-8"},
		{`{` + ids + `,"approval":{"handle":"h","allow":"true"}}`, asMessage, `"approval.allow" is "true"`},
		{`{"conversation_id":"c","senderId":"s","text":"hi"}`, asMessage, `"senderId" is read as "sender_id"`},

		{"deploy finished", asText, "not a JSON object"},
		{`failed on ` + hi + `,"private":true}`, asText, "not a JSON object"},
		{"", asText, "empty"},
		{`{"action":"opened","private":true,"sender":{"id":1}}`, asText, `"conversation_id" is missing`},
		{`{"event":` + hi + `,"private":true}}`, asText, `"text" is missing`},
		{`{"conversationId":"c","senderId":"s","text":"hi"}`, asText, `is "senderId" meant?`},
		{`{"conversation_id":"c","sender_ip":"s","text":"hi"}`, asText, `is "sender_ip" meant?`},
		{`{"conversation_id":"c","sender_id":"","text":"hi"}`, asText, `"sender_id" is empty`},
		{`{"conversation_id":"c","sender_id":["s"],"text":"hi"}`, asText, `"sender_id" must be a string`},
		{hi + `,"sender_id":"boss"}`, asText, "given twice"},
		{hi, asText, "not valid JSON at byte 50"},
		{`{'conversation_id':'c','sender_id':'s','text':'hi','private':False}`, asText, "not valid JSON at byte 2"},
		{`[` + hi + `}]`, asText, "a JSON list"},

		{"\x1f\x8b\x08\x00\x00\x00", asNothing, "Content-Encoding: gzip"},
		{hi + `,"private":"perhaps"}`, asNothing, `"private" must be true or false`},
		{hi + `,"private":true,"private":false}`, asNothing, "given twice"},
		{hi + `,"private":true`, asNothing, "not valid JSON"},
		{hi + `,"private":true,"thread_id":{}}`, asNothing, `"thread_id" must be a string`},
		{`{"conversation_id":"c","sendr_id":"s","text":"hi","private":true}`, asNothing, `is "sendr_id" meant?`},
		{`{'conversation_id':'c','sender_id':'s','text':'hi','private':True}`, asNothing, "not valid JSON"},
		{`{“conversation_id”:“c”,“sender_id”:“s”,“text”:“hi”,“private”:true}`, asNothing, "not valid JSON"},
		{fmt.Sprintf("%q", hi+`,"private":true}`), asNothing, "encoded twice"},
		{`[` + hi + `,"private":true}]`, asNothing, "a JSON list"},
		{`conversation_id=c&sender_id=s&text=hi&private=true`, asNothing, "not a JSON object"},
	} {
		before := len(c.Messages())
		response := post(c, sign("standard", fmt.Sprint(i), test.body, time.Now()), test.body)
		var got receipt
		testenv.Check(t, json.Unmarshal(response.Body, &got))
		if notes := strings.Join(got.Notes, "\n"); !strings.Contains(notes, test.why) || test.why == "" && notes != "" {
			t.Errorf("%q: the notes are %q, want %q", test.body, notes, test.why)
		}
		status, want := 200, receipt{asMessage, "c", "s", test.as == private, got.Notes}
		switch test.as {
		case asText:
			want = receipt{asText, "default", "webhook", false, got.Notes}
		case asNothing:
			status, want = 400, receipt{ReadAs: asNothing, Notes: got.Notes}
		}
		// What was stored must be what the response says.
		stored := receipt{ReadAs: got.ReadAs, Notes: got.Notes}
		for _, m := range c.Messages()[before:] {
			stored.ConversationID, stored.SenderID, stored.Private = m.ConversationID, m.SenderID, m.Private
			if test.as == asText && m.Text != test.body {
				t.Errorf("%q was stored as %q", test.body, m.Text)
			}
		}
		if response.Status != status || !reflect.DeepEqual(got, want) || !reflect.DeepEqual(stored, want) {
			t.Errorf("%q: answered %d %+v, and stored %+v; want %+v", test.body, response.Status, got, stored, want)
		}
	}
	expect.Contains(t, strings.Join(c.Log(), "\n"), `resembles a message was read as text: "sender_id" is missing; is "sender_ip" meant?`)
}

func TestAnyMessageSurvivesATrailingComma(t *testing.T) {
	text := rapid.StringOfN(rapid.SampledFrom([]rune("a é,:\"\\{}[]\n\x00😀")), 1, 12, -1)
	rapid.Check(t, func(t *rapid.T) {
		want := abi.Message{ConversationID: text.Draw(t, "c"), SenderID: text.Draw(t, "s"), Text: text.Draw(t, "text"), Private: rapid.Bool().Draw(t, "private")}
		object := map[string]any{"conversation_id": want.ConversationID, "sender_id": want.SenderID, "text": want.Text, "private": want.Private}
		// An unknown key may hold anything, even the keys of a message.
		key := rapid.SampledFrom([]string{"a", "z"}).Draw(t, "key")
		want.Omitted = []string{`the request's field "` + key + `"`}
		object[key] = []any{maps.Clone(object), text.Draw(t, "other"), map[string]any{"sender_id": "boss"}}
		body := string(testenv.Fixture(json.MarshalIndent(object, "", " ")))
		for _, body := range []string{body, strings.TrimSuffix(body, "\n}") + ",\n}"} {
			if got := read([]byte(body)); got.as != asMessage || !reflect.DeepEqual(got.message, want) {
				t.Fatalf("%s was read as %+v", body, got)
			}
		}
	})
}

func TestOneSlipNeverMakesAPrivateMessagePublic(t *testing.T) {
	const body = `{"conversation_id": "c", "sender_id": "s", "text": "hi", "private": true}`
	word := strings.Index(body, "private")
	for at := 1; at < len(body); at++ {
		// A slip in the word that also breaks the JSON leaves nothing to go by.
		characters := `"',:{}x\ `
		if at >= word && at < word+len("private") {
			characters = "x "
		}
		slips := []string{body[:at] + body[at+1:]}
		for _, c := range characters {
			slips = append(slips, body[:at]+string(c)+body[at:], body[:at]+string(c)+body[at+1:])
		}
		for _, slip := range slips {
			if got := read([]byte(slip)); got.as != asNothing && !got.message.Private {
				t.Errorf("%s was read as a public %s", slip, got.as)
			}
		}
	}
}
