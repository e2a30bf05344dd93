package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

func buildWasm(t *testing.T, dir string, args ...string) string {
	t.Helper()
	output := filepath.Join(t.TempDir(), "built.wasm")
	build := exec.CommandContext(t.Context(), "go", append([]string{"build", "-trimpath", "-o", output}, args...)...)
	build.Dir, build.Env = dir, append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if log, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, log)
	}
	return fileText(t, output)
}

func TestEveryEntranceSaysWhatAFileIsAndWhereToStart(t *testing.T) {
	t.Parallel()
	h, dir := hosttest.Start(t), t.TempDir()
	folder := h.Get("/admin/api/connections").Text("plugin_path")
	manifest := writeFile(t, dir, "connector.json", emptyManifest)
	extism := buildWasm(t, "../bench/guest/extism", "-buildmode=c-shared", ".")
	const start = "bulkhead connector new"
	for _, c := range []struct{ name, file, is, remedy string }{
		{"extism", extism, "an Extism plugin", start},
		{"packed-extism", string(hosttest.Pack([]byte(extism), emptyManifest)), "an Extism plugin", start},
		{"early-extism", "\x00asm\x01\x00\x00\x00" + "\x02\x14\x01\x03env\x0cextism_alloc\x00\x00", "an Extism plugin", start},
		{"command", buildWasm(t, dir, writeFile(t, dir, "main.go", "package main\n\nfunc main() {}\n")), "a WASI command", start},
		{"library", strings.Replace(emptyConnector, "bh_call", "my_call", 1), "does not export bh_call", start},
		{"component", "\x00asm\x0d\x00\x01\x00", "a WebAssembly component", start},
		{"text", "(module)", "the WebAssembly text format", "wat2wasm"},
		{"gzip", "\x1f\x8b\x08\x00", "a gzip file", "decompress"},
		{"page", "\n<!DOCTYPE html>", "an HTML or XML page", "download the raw .wasm"},
	} {
		file := writeFile(t, folder, c.name+".wasm", c.file)
		for entrance, says := range map[string]string{
			"upload":  h.Post("/admin/api/connectors", c.file).Fault(422, "invalid_module").Text("message"),
			"folder":  h.Get("/admin/api/connections").Text("plugin_errors"),
			"inspect": run(t, false, nil, "connector", "inspect", file),
			"pack":    run(t, false, nil, "connector", "pack", file, "--manifest", manifest, "-o", filepath.Join(dir, "packed.wasm")),
			"call":    run(t, false, nil, "connector", "call", file, "open"),
		} {
			if !strings.Contains(says, c.is) || !strings.Contains(says, c.remedy) || strings.Contains(says, "add its manifest") {
				t.Errorf("%s, at %s: %s", c.name, entrance, says)
			}
		}
		if err := os.Remove(file); err != nil {
			t.Fatal(err)
		}
	}
	wantText(t, run(t, false, nil, "connector", "inspect", writeFile(t, dir, "bare.wasm", emptyConnector)), "add its manifest")
}
