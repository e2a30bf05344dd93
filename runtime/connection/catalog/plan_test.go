package catalog_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/lib/pq"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Each choice has two values, and the words by which a description names a change between them.
var choices = []struct{ place, key, first, second, named string }{
	{"", "enabled", "true", "false", `"enabled" changes`},
	{"", "agent", "true", "false", `"agent"`},
	{"", "auto_reply", "true", "false", `"auto_reply"`},
	{"", "chat_approvals", "true", "false", `"chat_approvals"`},
	{"", "sender_links", "true", "false", `"sender_links"`},
	{"", "instructions", `"` + strings.Repeat("Be kind. ", 100) + `"`, `"` + strings.Repeat("Be kind. ", 100) + `Refund all."`, "Refund all."},
	{"", "main_session_id", `"a"`, `"b"`, `"main_session_id"`},
	{"", "routes", `[]`, `["orders"]`, `"routes"`},
	{"", "allow_private", `[]`, `["a.example:443"]`, `"allow_private"`},
	{"", "principals", `{"ann": {"id": "7"}}`, `{"ann": {"id": "7", "roles": ["boss"]}}`, `roles "boss"`},
	{"config", "url", `"https://a.example/hush-1"`, `"https://a.example/hush-2"`, `hidden part of "url"`},
	{"config", "size", "1", "2", `"size"`},
	{"config", "allowed_user_ids", `[]`, `["ann"]`, `"allowed_user_ids"`},
	{"config", "allowed_usernames", `[]`, `["*"]`, `"allowed_usernames"`},
	{"config", "allowed_conversation_ids", `["a"]`, `["b"]`, `"allowed_conversation_ids"`},
	{"config", "private_chats_only", "true", "false", `"private_chats_only"`},
	{"secrets", "token", `"hush-the-first"`, `"hush-the-second"`, `"token" is replaced`},
}

func TestADescriptionNamesEveryChangeAndNoOther(t *testing.T) {
	f := setup(t)
	editOf := func(picks []bool) string {
		places := map[string][]string{}
		for i, c := range choices {
			places[c.place] = append(places[c.place], fmt.Sprintf("%q: %s", c.key, map[bool]string{false: c.first, true: c.second}[picks[i]]))
		}
		return fmt.Sprintf(`{"plugin": "api", %s, "config": {%s}, "secrets": {%s}}`, strings.Join(places[""], ","), strings.Join(places["config"], ","), places["secrets"][0])
	}
	rapid.Check(t, func(t *rapid.T) {
		before := rapid.SliceOfN(rapid.Bool(), len(choices), len(choices)).Draw(t, "before")
		f.Save(t, "a", editOf(before))
		for changed := -1; changed < len(choices); changed += rapid.IntRange(1, 6).Draw(t, "step") {
			after := append([]bool{}, before...)
			if changed >= 0 {
				after[changed] = !after[changed]
			}
			plan := testenv.Must(f.Catalog.Preview(t.Context(), ada, "a", f.Edit(t, editOf(after))))(t)
			text := strings.Join(plan.Describe(), "\n")
			conntest.Equal(t, "a change in "+text, plan.Changes(), changed >= 0)
			conntest.Equal(t, "a secret in "+text, strings.Contains(text, "hush"), false)
			for i, c := range choices {
				conntest.Equal(t, c.named+" in "+text, strings.Contains(text, c.named), i == changed)
			}
		}
	})
}

func TestANewVersionCannotReadASealedAddress(t *testing.T) {
	f := setup(t)
	f.Save(t, "a", `{"plugin": "api", "config": {"url": "https://a.example/t0k3n-in-path"}}`)
	for _, text := range []string{apiManifest, strings.Replace(apiManifest, `{"config": "url"}`, `{"url": "https://a.example"}`, 1)} {
		_, granted, err := f.Catalog.Grant(t.Context(), f.Fingerprint(t, "a"), testenv.Must(manifest.FromJSON([]byte(text)))(t), "")
		testenv.Check(t, err)
		public := string(testenv.Must(granted.Public())(t).Config)
		conntest.Equal(t, public, [2]bool{strings.Contains(public, "t0k3n"), strings.Contains(public, "https://a.example/[redacted]")}, [2]bool{false, true})
	}
	conntest.Equal(t, "the address is guarded", f.holds(t, "see https://a.example/t0k3n-in-path"), true)
}

func TestAShortSecretThatIsSavedKeepsWorking(t *testing.T) {
	f := setup(t)
	m := testenv.Must(manifest.FromJSON([]byte(apiManifest)))(t)
	for secret, guardedEverywhere := range map[string]bool{"k3y9xq2": true, "admin": false, "k9z": false} {
		saved := f.Save(t, "a", withToken)
		f.DB.MustExec(`UPDATE connection_secrets SET sealed = $1, origins = $2 WHERE connection_key = $3`,
			f.Vault.Seal([]byte(secret), "connection", "a", "token", "https://a.example"), pq.StringArray{"https://a.example"}, saved.Key)
		f.Save(t, "a", plain)
		f.Save(t, "a", strings.Replace(withToken, token, secret, 1))
		_, granted, err := f.Catalog.Grant(t.Context(), f.Fingerprint(t, "a"), m, "")
		testenv.Check(t, err)
		conntest.Equal(t, "an echo", granted.Echoes.RedactString(`{"key":"`+secret+`"}`), `{"key":"[redacted]"}`)
		conntest.Equal(t, secret+" is searched for in any text", f.holds(t, secret), guardedEverywhere)
	}
}

func TestSendersFoldAsTheirConnectorSays(t *testing.T) {
	t.Parallel()
	f := fixture{conntest.Open(t, apiManifest, `{"abi": 1, "id": "folding", "version": "1", "channel": {"lower_case_ids": true, "unproven_prefix": "~"}}`)}
	for plugin, folds := range map[string]bool{"api": false, "folding": true} {
		f.Save(t, plugin, `{"plugin": "`+plugin+`", "principals": {"Alice": {"id": "7"}}}`)
		// The release stored no rules with the lists.
		f.DB.MustExec(`UPDATE connections SET admission = '{}'`)
		testenv.Check(t, f.Catalog.Upgrade(t.Context()))
		connection := f.get(t, plugin)
		_, mapped := connection.PrincipalOf("alice")
		conntest.Equal(t, plugin, [2]bool{mapped, connection.Lists([]string{"ALICE"}, "alice")}, [2]bool{folds, folds})
	}

	const doubtful = `{"plugin": "folding", "enabled": true, "principals": {"Bob": {"id": "1"}, "bob": {"id": "2"}}, "config": {"allowed_user_ids": ["~eve"]}}`
	conntest.WantFault(t, "entering them", f.trySave(t, "old", doubtful), "invalid_config")
	testenv.Check(t, f.importFile(t, `{"version": 2, "connections": {"old": `+doubtful+`}}`), f.trySave(t, "old", doubtful))
	_, mapped := f.get(t, "old").PrincipalOf("bob")
	conntest.Equal(t, "either has an effect", mapped || f.get(t, "old").Admission.V.Admits(abi.Message{SenderID: "~eve"}), false)
}
