// Package datatest reads test data that other projects publish. The data is not
// in the repository: it lies in shared/data, beside the checkout or a folder above it.
package datatest

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Read returns a data file. If it is absent, the test is skipped.
func Read(t testing.TB, name string) []byte {
	t.Helper()
	data, found := Find(t, name)
	if !found {
		Missing(t, name)
	}
	return data
}

// Missing skips the test and names the file. It does so in CI too, which cannot install the data.
func Missing(t testing.TB, name string) {
	t.Helper()
	t.Skipf("the test data shared/data/%s is absent", name)
}

// Find returns a data file, and reports whether there is one.
func Find(t testing.TB, name string) (data []byte, found bool) {
	t.Helper()
	for dir := testenv.Must(os.Getwd())(t); ; dir = filepath.Dir(dir) {
		data, err := os.ReadFile(filepath.Join(dir, "shared", "data", name))
		if !errors.Is(err, fs.ErrNotExist) {
			testenv.Check(t, err)
			return data, true
		}
		if dir == filepath.Dir(dir) {
			return nil, false
		}
	}
}
