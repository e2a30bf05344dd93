package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
)

func TestAStalePageLeavesAnOperatorsSuccessorAlone(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	b := browsertest.Start(t, h.URL)
	b.Open("/setup")
	b.See("main", "bulkhead operator add NAME")
	b.Check("setup-by-command")
	b.Click("Sign in")
	b.See("main", "There is no operator yet", "bulkhead operator add NAME")
	b.Check("sign-in-by-command")

	h.Operator("ann", "admin")
	h.Operator("bob", "editor")
	b.SignInAt("/operators", "ann", hosttest.Password)
	// While bob is being replaced, the last row is ann's.
	const bobsRow = "#operators tbody tr:nth-child(2)"
	b.See(bobsRow, "bob")
	replaceBob := func() *hosttest.Client {
		h.Delete("/admin/api/operators/bob").Want(204)
		return h.Operator("bob", "editor")
	}

	b.ClickIn(bobsRow, "Change")
	b.See("#edit", "lifts a lockout", "API tokens")
	b.Check("operator-reset")
	b.Fill("New password", "for the earlier bob")
	stopListening(b)
	successor := replaceBob()
	for range 2 {
		b.Click("Save")
		b.See("#edit", "given their name to another")
	}
	b.Click("Cancel")
	b.Click("Discard")
	successor.Get("/admin/api/me").Want(200)

	b.ClickIn(bobsRow, "Remove")
	successor = replaceBob()
	b.ExpectRefusal(409)
	b.ClickIn("dialog[open]", "Remove")
	b.See("dialog[open]", "given their name to another")
	successor.Get("/admin/api/me").Want(200)
}
