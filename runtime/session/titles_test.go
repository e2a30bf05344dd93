package session_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestATitleThatSchema8CutInsideASecretShowsNoneOfIt(t *testing.T) {
	f, a, b, _ := setup(t)
	const token = "typed-into-a-chat-0123456789"
	words := strings.Repeat("word ", 13)
	f.Save(t, "other", fmt.Sprintf(`{"plugin": "webhook", "config": {"scheme": "github"}, "secrets": {"secret": %q}}`, token))
	// Retention has removed the message that b's title came from.
	f.append(a.ID, model.RoleUser, words+token)
	f.append(b.ID, model.RoleUser, "a later message")
	f.SQL(`UPDATE entries SET kind = DEFAULT`)

	for id, want := range map[string]string{a.ID: words + "[redacted]", b.ID: words + "…"} {
		f.SQL(`UPDATE sessions SET title = $2 WHERE id = $1`, id, f.Vault.Seal([]byte((words + token)[:80]), "session", id))
		if got := testenv.Must(f.Store.Get(t.Context(), access.Host, id))(t).Title; got != want {
			t.Errorf("the title is %q, want %q", got, want)
		}
	}
}
