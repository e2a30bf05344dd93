// Package documenttest makes documents for tests.
package documenttest

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Print returns the PDF that Chromium prints of some HTML.
func Print(t testing.TB, html string) []byte {
	t.Helper()
	chromium, err := exec.LookPath("chromium-headless-shell")
	if err != nil {
		chromium = testenv.Program(t, "chromium")
	}
	dir := t.TempDir()
	source, printed := filepath.Join(dir, "page.html"), filepath.Join(dir, "page.pdf")
	testenv.Check(t, os.WriteFile(source, []byte(`<!doctype html><meta charset="utf-8">`+html), 0o600))
	// No name resolves, so the browser reaches nothing.
	if output, err := exec.CommandContext(t.Context(), chromium, "--headless", "--disable-gpu", "--no-sandbox", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND", "--user-data-dir="+filepath.Join(dir, "profile"),
		"--no-pdf-header-footer", "--print-to-pdf="+printed, "file://"+source).CombinedOutput(); err != nil {
		t.Fatalf("printing: %v\n%s", err, output)
	}
	return testenv.Must(os.ReadFile(printed))(t)
}

// PDF returns a file of the objects, which are numbered from 1. The first is the catalog. trailer holds further keys.
func PDF(trailer string, objects ...string) []byte {
	file := []byte("%PDF-1.7\n")
	table := fmt.Sprintf("xref\n0 %d\n0000000000 65535 f \n", len(objects)+1)
	for i, object := range objects {
		table += fmt.Sprintf("%010d 00000 n \n", len(file))
		file = fmt.Appendf(file, "%d 0 obj\n%s\nendobj\n", i+1, object)
	}
	return fmt.Appendf(file, "%strailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n%d\n%%%%EOF\n", table, len(objects)+1, trailer, len(file))
}

// Stream returns a PDF's stream object.
func Stream(keys, content string) string {
	return fmt.Sprintf("<< /Length %d %s >>\nstream\n%s\nendstream", len(content), keys, content)
}

// Zip returns an archive of the files, given as names and contents in turn.
func Zip(t testing.TB, namesAndContents ...string) []byte {
	var buffer bytes.Buffer
	archive := zip.NewWriter(&buffer)
	for i := 0; i < len(namesAndContents); i += 2 {
		testenv.Must(io.WriteString(testenv.Must(archive.Create(namesAndContents[i]))(t), namesAndContents[i+1]))(t)
	}
	testenv.Check(t, archive.Close())
	return buffer.Bytes()
}
