package catalog_test

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) {
	// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "25")
	os.Exit(conntest.Main(m))
}

// No connector runs in these tests, so the addresses in them are never dialled.
const (
	apiManifest = `{"abi": 1, "id": "api", "version": "1", "channel": {},
		"schema": {"properties": {"url": {"type": "string"}, "size": {"type": "integer"}, "token": {"type": "string", "writeOnly": true}}},
		"endpoints": {"api": {"origin": {"config": "url"}, "methods": ["POST"]}},
		"credentials": [{"secret": "token", "endpoint": "api", "header": "Authorization"}]}`
	token     = "the-first-secret-token"
	withToken = `{"plugin": "api", "config": {"url": "https://a.example"}, "secrets": {"token": "` + token + `"}}`
	plain     = `{"plugin": "api", "config": {"url": "https://a.example"}}`
)

var ada = access.Operator("ada", access.Admin)

type fixture struct{ *conntest.Stores }

func setup(t *testing.T) fixture {
	t.Parallel()
	return fixture{conntest.Open(t, apiManifest, strings.Replace(apiManifest, `"id": "api"`, `"id": "other"`, 1))}
}

func (f fixture) trySave(t *testing.T, id, edit string) error {
	_, _, err := f.Catalog.Save(t.Context(), ada, id, f.Edit(t, edit))
	return err
}

func (f fixture) get(t *testing.T, id string) *catalog.Connection {
	return testenv.Must(f.Catalog.Get(t.Context(), ada, id))(t)
}

// holds reports whether the value is one of the saved secrets.
func (f fixture) holds(t testenv.T, value string) bool {
	return testenv.Must(f.Catalog.Guard(context.Background()))(t).ContainsJSON(value)
}

func (f fixture) export(t testenv.T) string {
	return string(testenv.Must(json.Marshal(testenv.Must(f.Catalog.Export(context.Background(), ada))(t)))(t))
}

func (f fixture) importFile(t *testing.T, text string) error {
	var file catalog.File
	testenv.Check(t, json.Unmarshal([]byte(text), &file))
	preview, err := f.Catalog.PreviewImport(t.Context(), ada, file)
	if err == nil {
		_, err = f.Catalog.Import(t.Context(), ada, preview.Revision, preview.Code, file)
	}
	return err
}

func (f fixture) everything(t testenv.T) string {
	return f.Dump(t, "catalog", "connections", "connection_secrets", "audit_log")
}

func (f fixture) auditLog(t testenv.T) (events []string) {
	testenv.Check(t, f.DB.Select(&events, `SELECT concat_ws(' ', actor, action, target) FROM audit_log WHERE action LIKE 'connection.%' ORDER BY id`))
	return events
}

func TestAStaleRevisionChangesNothing(t *testing.T) {
	f := setup(t)
	f.Save(t, "a", plain)
	stale := f.Edit(t, withToken)
	f.Save(t, "unrelated", plain)
	before := f.everything(t)

	_, _, err := f.Catalog.Save(t.Context(), ada, "a", stale)
	conntest.WantFault(t, "save", err, "stale_revision")
	_, err = f.Catalog.Preview(t.Context(), ada, "a", stale)
	conntest.WantFault(t, "preview", err, "stale_revision")
	_, err = f.Catalog.Delete(t.Context(), ada, "a", stale.Revision)
	conntest.WantFault(t, "delete", err, "stale_revision")
	_, err = f.Catalog.Import(t.Context(), ada, stale.Revision, "", catalog.File{Version: 2, Connections: map[string]catalog.FileEntry{"a": {Settings: stale.Settings}}})
	conntest.WantFault(t, "import", err, "stale_revision")
	testenv.Must(f.Catalog.Preview(t.Context(), ada, "a", f.Edit(t, withToken)))(t)
	conntest.Equal(t, "the tables", f.everything(t), before)
}

func TestExactlyOneOfRacingSavesIsStored(t *testing.T) {
	f := setup(t)
	edit := f.Edit(t, plain)
	revisions, errs := make([]string, 8), make([]error, 8)
	var saves sync.WaitGroup
	for i := range errs {
		saves.Go(func() { _, revisions[i], errs[i] = f.Catalog.Save(t.Context(), ada, fmt.Sprint("c", i), edit) })
	}
	saves.Wait()

	var winners []string
	for i, err := range errs {
		if err != nil {
			conntest.WantFault(t, "a losing save", err, "stale_revision")
			continue
		}
		winners = append(winners, fmt.Sprint("ada connection.save c", i))
		conntest.Equal(t, "the revision", f.Revision(t), revisions[i])
	}
	conntest.Equal(t, "winners", len(winners), 1)
	conntest.Equal(t, "the audit log", f.auditLog(t), winners)
	conntest.Equal(t, "connections", len(testenv.Must(catalog.Fingerprints(t.Context(), f.DB, nil))(t)), 1)
}

const fullEdit = `{"plugin": "api", "auto_reply": true, "chat_approvals": true, "agent": false, "instructions": "Be brief.", "routes": ["orders"],
	"allow_private": ["a.example:443"], "sender_links": true, "principals": {"ann": {"id": "7"}},
	"config": {"url": "https://a.example", "size": 3, "allowed_user_ids": ["ann"]}, "secrets": {"token": "` + token + `"}}`

func TestASaveReplacesConfigAndKeepsWhatElseItLeavesOut(t *testing.T) {
	f := setup(t)
	f.Save(t, "a", fullEdit)
	want := f.get(t, "a")
	conntest.Equal(t, "admission", want.Admission.V.UserIDs, []string{"ann"})
	f.Save(t, "a", plain)

	want.Config, want.Admission.V = catalog.Config(`{"url":"https://a.example"}`), catalog.Admission{}
	want.Generation++
	conntest.Equal(t, "the connection", f.get(t, "a"), want)
	conntest.Equal(t, "the secret is kept", f.holds(t, token), true)

	f.Save(t, "a", strings.Replace(withToken, token, "", 1))
	conntest.Equal(t, "the secret is kept after it was cleared", f.holds(t, token), false)
}

func TestAnotherConnectorInheritsNoSecretOrTrustInSenders(t *testing.T) {
	f := setup(t)
	before := f.Save(t, "a", fullEdit)
	f.Save(t, "a", `{"plugin": "other", "config": {"url": "https://a.example"}}`)
	after := f.get(t, "a")
	if after.Key == before.Key || after.AutoReply || after.ChatApprovals || after.SenderLinks || len(after.Principals.V) > 0 || f.holds(t, token) {
		t.Errorf("the new connector inherited too much: %+v", after)
	}
	conntest.Equal(t, "instructions", after.Instructions, "Be brief.")
}

func TestOnlyASettingThatTheDriverUsesRestartsIt(t *testing.T) {
	f := setup(t)
	const config = `"config": {"url": "https://a.example"}`
	for i, c := range []struct {
		fields   string
		restarts bool
	}{
		{config, false},
		{config + `, "instructions": "Be brief.", "auto_reply": true`, false},
		{config + `, "secrets": {"token": "` + token + `"}`, false},
		{`"config": {"url": "https://a.example", "allowed_user_ids": ["ann"]}`, false},
		{`"config": {"url": "https://a.example", "size": 1}`, true},
		{config + `, "secrets": {"token": "another-secret-token"}`, true},
		{config + `, "allow_private": ["a.example:443"]`, true},
		{config + `, "enabled": false`, true},
	} {
		id := fmt.Sprint("c", i)
		before, after := f.Save(t, id, withToken), f.Save(t, id, `{"plugin": "api", `+c.fields+`}`)
		conntest.Equal(t, "a restart for "+c.fields, after.Fingerprint != before.Fingerprint, c.restarts)
	}
}

func TestASecretIsBoundToItsOrigin(t *testing.T) {
	f := setup(t)
	f.Save(t, "a", withToken)
	for _, url := range []string{"https://b.example", "https://a.example:8443", "https://sub.a.example"} {
		conntest.WantFault(t, url, f.trySave(t, "a", `{"plugin": "api", "config": {"url": "`+url+`"}}`), "secret_rebind_required")
	}

	grantUnder := func(text string) error {
		_, _, err := f.Catalog.Grant(t.Context(), f.Fingerprint(t, "a"), testenv.Must(manifest.FromJSON([]byte(text)))(t), "")
		return err
	}
	testenv.Check(t, grantUnder(apiManifest))
	redirecting := strings.Replace(apiManifest, `{"config": "url"}`, `{"url": "https://b.example"}`, 1)
	conntest.WantFault(t, "a version with another origin", grantUnder(redirecting), "secret_rebind_required")

	// The origins are part of the encryption, so editing the row does not move the secret either.
	f.DB.MustExec(`UPDATE connection_secrets SET origins = ARRAY[replace(origins[1], 'a.example', 'b.example')]`)
	conntest.WantFault(t, "edited origins", grantUnder(redirecting), "secret_unreadable")

	f.Save(t, "a", strings.Replace(withToken, "a.example", "b.example", 1))
	testenv.Check(t, grantUnder(redirecting))
}

func TestASecretIsNeverExportedOrStoredInTheClear(t *testing.T) {
	f := setup(t)
	saved := f.Save(t, "a", fullEdit)
	conntest.Equal(t, "configured secrets", []string(f.get(t, "a").ConfiguredSecrets), []string{"token"})
	exported := f.export(t)
	for what, text := range map[string]string{"export": exported, "tables": f.everything(t), "connection": fmt.Sprintf("%+v %s", saved, saved.Config)} {
		if strings.Contains(text, token) || strings.Contains(text, hex.EncodeToString([]byte(token))) || !strings.Contains(text, "Be brief.") {
			t.Errorf("the %s shows the secret, or lacks the settings: %s", what, text)
		}
	}

	before := f.get(t, "a")
	testenv.Check(t, f.importFile(t, exported))
	conntest.Equal(t, "the connection after importing its export", f.get(t, "a"), before)
	conntest.Equal(t, "the secret is kept", f.holds(t, token), true)
}

func TestAnImportSavesAllOrNothing(t *testing.T) {
	f := setup(t)
	f.Save(t, "a", plain)
	f.Save(t, "unnamed", plain)
	before := f.everything(t)
	entry := func(size string) string {
		return `{"plugin": "api", "enabled": true, "config": {"url": "https://a.example", "size": ` + size + `}}`
	}
	file := func(lastSize string) string {
		return `{"version": 2, "connections": {"a": ` + entry("1") + `, "b": ` + entry("2") + `, "c": ` + entry(lastSize) + `}}`
	}

	err := f.importFile(t, file(`"three"`))
	if refusal, ok := errors.AsType[*fault.Error](err); !ok || !strings.HasPrefix(refusal.Field, "connections.c.") {
		t.Fatalf("the bad connection is not named: %v", err)
	}
	conntest.Equal(t, "the tables", f.everything(t), before)

	testenv.Check(t, f.importFile(t, file("3")))
	for id, size := range map[string]string{"a": `"size":1,`, "b": `"size":2,`, "c": `"size":3,`, "unnamed": ""} {
		conntest.Equal(t, id, string(f.get(t, id).Config), `{`+size+`"url":"https://a.example"}`)
	}
}

func TestTheAuditRecordCommitsWithTheChange(t *testing.T) {
	f := setup(t)
	testenv.Check(t, f.trySave(t, "a", withToken), f.trySave(t, "b", plain))
	testenv.Must(f.Catalog.Delete(t.Context(), ada, "b", f.Revision(t)))(t)
	conntest.Equal(t, "the audit log", f.auditLog(t), []string{"ada connection.save a", "ada connection.save b", "ada connection.delete b"})

	before := f.everything(t)
	for what, sabotage := range map[string][2]string{
		"the record cannot be written": {
			`ALTER TABLE audit_log ADD CONSTRAINT refuse CHECK (false) NOT VALID`,
			`ALTER TABLE audit_log DROP CONSTRAINT refuse`,
		},
		"the commit fails after the record is written": {
			`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''refuse''; END';
			CREATE CONSTRAINT TRIGGER refuse AFTER UPDATE ON catalog INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()`,
			`DROP FUNCTION refuse CASCADE`,
		},
	} {
		f.DB.MustExec(sabotage[0])
		_, deleteErr := f.Catalog.Delete(t.Context(), ada, "a", f.Revision(t))
		for _, err := range []error{deleteErr, f.trySave(t, "b", plain), f.importFile(t, strings.Replace(f.export(t), `"agent":true`, `"agent":false`, 1))} {
			if err == nil || !strings.Contains(err.Error(), "refuse") {
				t.Errorf("when %s: got %v", what, err)
			}
		}
		conntest.Equal(t, "the tables when "+what, f.everything(t), before)
		f.DB.MustExec(sabotage[1])
	}
}

func TestAConnectionGetsOnlyRoutesInItsAuthorsScope(t *testing.T) {
	f := setup(t)
	f.Save(t, "a", fullEdit)
	limited := ada
	limited.Scope = access.Scope{Connections: access.Names{"a"}, Routes: access.Names{"stock"}}
	save := func(routes ...string) error {
		edit := f.Edit(t, plain)
		edit.Routes = &routes
		_, _, err := f.Catalog.Save(t.Context(), limited, "a", edit)
		return err
	}
	conntest.WantFault(t, "adding a route outside the scope", save("orders", "payroll"), "forbidden")
	// A route that someone else added may stay.
	testenv.Check(t, save("orders", "stock"))
	conntest.Equal(t, "routes", []string(f.get(t, "a").Routes), []string{"orders", "stock"})
}

// TestAnySequenceOfChangesMatchesAModel saves and deletes one connection, with current and stale revisions.
func TestAnySequenceOfChangesMatchesAModel(t *testing.T) {
	f := setup(t)
	runs := 0
	rapid.Check(t, func(t *rapid.T) {
		runs++
		id, events := fmt.Sprint("c", runs), len(f.auditLog(t))
		type model struct{ url, secret string }
		var current model
		var secrets []string
		revisions := []string{f.Revision(t)}
		for step := range rapid.IntRange(3, 10).Draw(t, "steps") {
			next := model{url: rapid.SampledFrom([]string{"https://a.example", "https://b.example"}).Draw(t, "url"), secret: current.secret}
			edit := f.Edit(t, `{"plugin": "api", "config": {"url": "`+next.url+`"}}`)
			var wantCode string
			action := rapid.SampledFrom([]string{"keep secret", "set secret", "keep secret", "set secret", "clear secret", "delete"}).Draw(t, "action")
			switch action {
			case "keep secret":
				if current.secret != "" && next.url != current.url {
					wantCode = "secret_rebind_required"
				}
			case "set secret":
				next.secret = fmt.Sprintf("secret-%04d-of-run-%04d", step, runs)
				edit.Secrets, secrets = map[string]*string{"token": &next.secret}, append(secrets, next.secret)
			case "clear secret":
				next.secret, edit.Secrets = "", map[string]*string{"token": new("")}
			case "delete":
				if next = (model{}); current.url == "" {
					wantCode = "not_found"
				}
			}
			if len(revisions) > 1 && rapid.IntRange(0, 3).Draw(t, "stale") == 3 {
				edit.Revision, wantCode = rapid.SampledFrom(revisions[:len(revisions)-1]).Draw(t, "revision"), "stale_revision"
			}

			var revision string
			var err error
			if action == "delete" {
				revision, err = f.Catalog.Delete(t.Context(), ada, id, edit.Revision)
			} else {
				_, revision, err = f.Catalog.Save(t.Context(), ada, id, edit)
			}
			if wantCode != "" {
				conntest.WantFault(t, action, err, wantCode)
			} else {
				testenv.Check(t, err)
				current, revisions, events = next, append(revisions, revision), events+1
			}

			conntest.Equal(t, "the revision", f.Revision(t), revisions[len(revisions)-1])
			conntest.Equal(t, "audit records", len(f.auditLog(t)), events)
			var stored struct{ URL string }
			if entry, exists := testenv.Must(f.Catalog.Export(t.Context(), ada))(t).Connections[id]; exists {
				testenv.Check(t, json.Unmarshal(entry.Config, &stored))
			}
			conntest.Equal(t, "the url", stored.URL, current.url)
			for _, secret := range secrets {
				conntest.Equal(t, "the catalog holds "+secret, f.holds(t, secret), secret == current.secret)
			}
		}
	})
}
