// Package expect has the assertions that the connectors' tests share.
package expect

import (
	"reflect"
	"strings"
	"testing"
)

// Equal compares deeply.
func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

// Contains checks that a text has a part.
func Contains(t testing.TB, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q does not say %q", text, part)
	}
}
