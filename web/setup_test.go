package web_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type object = hosttest.Object

func TestMain(m *testing.M) {
	code := hosttest.Main(m)
	browsertest.Close()
	os.Exit(code)
}

// signedIn starts a host, and a browser in which the admin ann has signed in and opened Connections.
func signedIn(t *testing.T, options ...func(*host.Config)) (*hosttest.Host, *browsertest.Browser) {
	t.Helper()
	h := hosttest.Start(t, options...)
	h.Post("/admin/api/operators", object{"name": "ann", "role": "admin", "password": hosttest.Password}).Want(201)
	b := browsertest.Start(t, h.URL)
	b.SignInAt("/connections", "ann", hosttest.Password)
	return h, b
}

func tempFile(t *testing.T, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	testenv.Check(t, os.WriteFile(path, data, 0o600))
	return path
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func contains(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("%s: %q is missing from %q", what, want, got)
	}
}

// searchIn types in a section's search box, in place of what it held.
func searchIn(b *browsertest.Browser, section, text string) {
	b.Eval(`(async () => {
		// The box cannot take the focus while it is hidden, or behind a dialog that is about to close.
		const box = () => document.querySelector("` + section + ` [type=search]");
		do {
			await new Promise(requestAnimationFrame);
			box()?.focus();
		} while (document.activeElement !== box());
		box().select();
	})()`)
	b.Press(text)
}
