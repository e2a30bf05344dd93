package web_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
)

func TestThePanelWorksBehindASignInProxysCookies(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Operator("ann", "admin")
	b := browsertest.Start(t, h.URL)
	b.Open("/sign-in")
	b.Eval(`[..."01234567"].map((i) => document.cookie = "_proxy_" + i + "=" + "a|=".repeat(1024) + "; path=/")`)
	if b.Eval(`document.cookie.length > 24 * 1024`) != "true" {
		t.Fatal("the browser kept too few cookies")
	}
	b.SignInAt("/audit", "ann", hosttest.Password)
	b.See("#events", "Signed in")
}
