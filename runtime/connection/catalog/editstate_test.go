package catalog_test

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestASecretsRevisionChangesExactlyWithItsValue(t *testing.T) {
	f := setup(t)
	state := func() catalog.EditState { return testenv.Must(f.Catalog.EditState(t.Context(), ada, "a"))(t) }
	f.Save(t, "a", withToken)
	f.Save(t, "b", withToken)
	stored, before := token, state()
	rapid.Check(t, func(t *rapid.T) {
		id := rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "id")
		entered := rapid.SampledFrom([]string{"", token, "the-second-secret-token"}).Draw(t, "token")
		edit := plain
		if entered != "" {
			edit = strings.Replace(withToken, token, entered, 1)
		}
		// Leaving the conversations moves the connection to another key.
		f.Save(t, id, fmt.Sprintf(`{"keep_conversations": %v, %s`, rapid.Bool().Draw(t, "keep"), edit[1:]))
		after, replaced := state(), id == "a" && entered != "" && entered != stored
		conntest.Equal(t, "a new revision", after.SecretRevisions["secrets.token"] != before.SecretRevisions["secrets.token"], replaced)
		conntest.Equal(t, "the identity", after.Identity, before.Identity)
		if before = after; replaced {
			stored = entered
		}
	})
	conntest.WantFault(t, "a long save id", f.trySave(t, "a", `{"save_id": "`+strings.Repeat("x", 65)+`", `+plain[1:]), "invalid_request")
}

func TestADamagedSecretHoldsUpNoUpgradeAndAGeneratedOneIsReplaced(t *testing.T) {
	t.Parallel()
	generating := strings.Replace(apiManifest, `"credentials": [`, `"generated": ["seal"], "credentials": [{"secret": "seal", "endpoint": "api", "header": "X-Seal"}, `, 1)
	f := fixture{conntest.Open(t, generating)}
	f.Save(t, "a", withToken)
	f.DB.MustExec(`UPDATE connection_secrets SET sealed = substr(sealed, 2) WHERE generated`)

	m := testenv.Must(manifest.FromJSON([]byte(strings.Replace(generating, `"version": "1"`, `"version": "2"`, 1))))(t)
	version := testenv.Must(f.Registry.Upload(t.Context(), ada, testenv.Must(pack.Pack(wasmtest.Replying([]byte{0xa0}), m))(t)))(t)
	active, saved := testenv.Must(f.Registry.Active(t.Context(), f.DB, "api"))(t), testenv.Must(f.Catalog.Get(t.Context(), ada, "a"))(t)
	move := testenv.Must(f.Catalog.PlanMove(t.Context(), f.DB, saved, active, version, catalog.NewSettings{}))(t)
	conntest.Equal(t, "what the new version rejects", move.Rejection.Code, "")

	_, _, err := f.Catalog.Grant(t.Context(), f.Fingerprint(t, "a"), m, "")
	conntest.WantFault(t, "the start", err, "secret_unreadable")
	f.Save(t, "a", plain)
	_, _, err = f.Catalog.Grant(t.Context(), saved.Fingerprint, m, "")
	conntest.Equal(t, "a start from before the save", err, catalog.ErrSavedAgain)
	_, _, err = f.Catalog.Grant(t.Context(), f.Fingerprint(t, "a"), m, "")
	testenv.Check(t, err)
}

func TestConnectionsOfSchema8GetTheirOwnIdentities(t *testing.T) {
	t.Parallel()
	db := postgrestest.Connect(t, postgrestest.EmptyURL(t))
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	v := testenv.Must(vault.Open(t.Context(), postgrestest.Open(t), t.TempDir(), ""))(t)
	insert := func(id string) {
		db.MustExec(`
			WITH saved AS (
				INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
				VALUES ($1, 1, 'api', true, false, false, true, '{}', '{}', '{}', '', '', '{}', '') RETURNING key)
			INSERT INTO connection_secrets (connection_key, field, sealed, origins, generated) SELECT key, 'token', $2, '{}', false FROM saved`,
			id, v.Seal([]byte(token), "connection", id, "token"))
	}
	insert("a")
	insert("b")
	testenv.Check(t, db.Migrate(t.Context()))
	insert("c") // A replica that has not been upgraded goes on saving.

	distinct := map[string]bool{}
	for _, id := range []string{"a", "b", "c"} {
		state := testenv.Must(catalog.New(db, v, nil).EditState(t.Context(), ada, id))(t)
		conntest.Equal(t, "unreadable secrets", state.Unreadable, nil)
		distinct[state.Identity], distinct[state.SecretRevisions["secrets.token"]] = true, true
	}
	conntest.Equal(t, "distinct identities and revisions", len(distinct), 6)
}
