// Package testenv holds what tests in any package need:
// outside programs, patience, and an end at the first error.
package testenv

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because only a failing test uses it up.
const Patience = 90 * time.Second

// Must returns the value of a step that only prepares a test, and panics if it failed.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Check ends the test at any error.
func Check(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// Program returns the path of an installed program. Without it the test is
// skipped, or fails when CI=true.
func Program(t testing.TB, name string) string {
	t.Helper()
	// Debian puts servers in sbin, which is not on an ordinary user's PATH.
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, name)
	return ""
}

// Missing skips a test for want of something, or fails it when CI=true.
func Missing(t testing.TB, name string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is not installed", name)
	}
	t.Skipf("%s is not installed", name)
}

// CacheDir returns where built and compiled connectors go: BULKHEAD_TEST_CACHE, with which the
// test binaries of one run compile each only once, or else the given temporary directory.
func CacheDir(temporary string) string { return cmp.Or(os.Getenv("BULKHEAD_TEST_CACHE"), temporary) }

// Eventually waits until the condition holds, and fails the test after Patience.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	deadline := time.Now().Add(Patience)
	for !holds() {
		if now := <-tick.C; now.After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
