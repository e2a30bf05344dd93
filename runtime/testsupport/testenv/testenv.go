// Package testenv has the helpers that tests in every package share. They find
// outside programs, wait for conditions, and fail a test whose setup went wrong.
package testenv

import (
	"cmp"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"
)

// Timeout bounds every wait. It is long because only a failing test uses it up.
const Timeout = 90 * time.Second

// T is the part of a test that Must and Check use. Both *testing.T and *rapid.T have it.
type T interface {
	Helper()
	Fatal(args ...any)
}

// Must returns the value of a setup step, and fails the test if the step failed.
// The test comes last, since Go spreads a call's results only over a whole argument list:
//
//	data := testenv.Must(os.ReadFile(name))(t)
func Must[V any](value V, err error) func(T) V {
	return func(t T) V {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Fixture is Must for TestMain and for values that tests share, where there is no test to fail. It panics instead.
func Fixture[V any](value V, err error) V {
	if err != nil {
		panic(err)
	}
	return value
}

// Check fails the test if any of the errors is not nil.
func Check(t T, errs ...error) {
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

// Eventually waits until the condition holds, and fails the test after Timeout.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	tick := time.NewTicker(20 * time.Millisecond)
	defer tick.Stop()
	deadline := time.Now().Add(Timeout)
	for !holds() {
		if now := <-tick.C; now.After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
