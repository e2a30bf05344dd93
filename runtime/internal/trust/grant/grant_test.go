package grant

import (
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var chat = testenv.Fixture(manifest.FromJSON([]byte(`{
	"abi": 1, "id": "chat", "version": "1", "channel": {},
	"schema": {"required": ["bot_token"], "properties": {
		"base": {"type": "string", "default": "https://chat.example/api"},
		"uploads": {"type": "boolean", "default": false},
		"header": {"type": "string", "default": "X-Key"},
		"room": {"type": "string", "pattern": "^[a-z]+$", "description": "One word."},
		"bot_token": {"type": "string", "writeOnly": true, "pattern": "^bot-"}}},
	"endpoints": {
		"api": {"origin": {"config": "base"}, "methods": ["GET"], "paths": ["/v1/chat"]},
		"files": {"origin": {"url": "https://*.files.example"}, "methods": ["GET"]},
		"uploads": {"when": {"uploads": true}, "origin": {"url": "https://up.example"}, "methods": ["GET"]}},
	"credentials": [
		{"secret": "bot_token", "endpoint": "api", "header": "{header}", "format": "Bot {}"},
		{"secret": "bot_token", "endpoint": "uploads", "query": "key"}]}`)))

const botToken = "bot-0123456789"

var complete = map[string]string{"bot_token": botToken}

func TestBadSettingsNameTheirField(t *testing.T) {
	for _, test := range []struct {
		config      string
		secrets     map[string]string
		field, says string
	}{
		{`{}`, map[string]string{"BOT_TOKEN": botToken}, "secrets.BOT_TOKEN", `it is spelt "bot_token"`},
		{`{}`, nil, "secrets.bot_token", "is required"},
		{`{}`, map[string]string{"bot_token": botToken[1:]}, "secrets.bot_token", "all of it was copied"},
		{`{}`, map[string]string{"bot_token": botToken + "\nx"}, "secrets.bot_token", "line break"},
		{`{}`, map[string]string{"bot_token": botToken + strings.Repeat("x", MaxSecret)}, "secrets.bot_token", "16 KiB"},
		{`{}`, map[string]string{"bot_token": "bot " + botToken}, "secrets.bot_token", "without the word Bot"},
		{`{"room": "ops\n"}`, complete, "config.room", "remove the space or line break"},
		{`{"room": "ops, dev"}`, complete, "config.room", `"ops, dev" is not in the right form. One word.`},
		{`{"room": 42}`, complete, "config.room", "put the number in quotes"},
		{`{"bot_token": "x"}`, complete, "config.bot_token", "put it in secrets"},
		{`{"Base": "x"}`, complete, "config.Base", `it is spelt "base"`},
		{`{"uploads": "true"}`, complete, "config.uploads", "true or false"},
		{`{"uploads": 1e999}`, complete, "config.uploads", "out of range"},
		{`{"base": "chat.example"}`, complete, "config.base", "starts with https://"},
		{`{"base": "https://chat.example/` + botToken + `"}`, complete, "config.base", "not kept private"},
		{`{"header": "Host"}`, complete, "config.header", "can carry a key"},
	} {
		_, err := New(chat, Settings{Config: testenv.Must(DecodeObject([]byte(test.config)))(t), Secrets: maps.Clone(test.secrets)}, "")
		f, ok := errors.AsType[*fault.Error](err)
		if !ok || f.Field != test.field || !strings.Contains(f.Message, test.says) || strings.Contains(f.Message, botToken[4:]) {
			t.Errorf("got %v, want %q at %s", err, test.says, test.field)
		}
	}
	if err := Check(chat, Settings{}, false); err != nil {
		t.Errorf("a disabled connection cannot wait for its secret: %v", err)
	}
}

func TestASecretIsBoundToOriginsWhateverTheConditions(t *testing.T) {
	got := fmt.Sprint(testenv.Must(SecretOrigins(chat, map[string]any{"base": "https://Other.example:443/v2"}))(t))
	if want := "map[bot_token:[https://other.example https://up.example]]"; got != want {
		t.Errorf("got %s", got)
	}
}

func TestSASLPlain(t *testing.T) {
	// The example in IRCv3's SASL specification.
	if got := fmt.Sprint(saslPlain("jilles", "sesame")); got != "[amlsbGVzAGppbGxlcwBzZXNhbWU=]" {
		t.Errorf("got %s", got)
	}
	if got := saslPlain("a", strings.Repeat("p", 296)); len(got) != 2 || len(got[0]) != 400 || got[1] != "+" {
		t.Errorf("a full piece gives %q", got)
	}
}

func TestTheSubjectIsImposed(t *testing.T) {
	identity := Identity{Subject: "7", SubjectField: "clerk"}
	const form = "application/x-www-form-urlencoded"
	for _, test := range [][3]string{
		{"", `{"clerk":"8","CLERK":9,"n":1.50}`, `{"CLERK":"7","clerk":"7","n":1.50}`},
		{"", `{"cl\u0065rk":8,"clerk":7}`, `{"clerk":7}`},
		{"", `{ "other": 8 }`, `{ "other": 8 }`},
		{form, `a=1&clerk%5B0%5D=8&%63lerk`, `a=1&clerk%5B0%5D=7&%63lerk=7`},
		{form, `{"clerk":"8"}`, `{"clerk":"7"}`},
		{"", `{"clerk":"8"} more`, "refused"},
		{"", "\uFEFF" + `{"clerk":"8"}`, "refused"},
	} {
		r, err := identity.Apply(abi.Request{Headers: map[string]string{"content-type": test[0]}, Body: []byte(test[1])})
		if err != nil {
			r.Body = []byte("refused")
		}
		if string(r.Body) != test[2] {
			t.Errorf("%s became %s", test[1], r.Body)
		}
	}
	r := testenv.Must(identity.Apply(abi.Request{Headers: map[string]string{"Clerk": "8"}, Form: []abi.FormField{{Name: "clerk", File: "h"}}}))(t)
	if got := fmt.Sprint(r.Headers, r.Form); got != "map[Clerk:7] [{clerk 7 }]" {
		t.Errorf("got %s", got)
	}
}
