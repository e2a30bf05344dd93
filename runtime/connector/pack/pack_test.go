package pack

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func bot(t *testing.T) *abi.Manifest {
	return testenv.Must(ReadManifest("../../internal/trust/manifest/testdata/bot.json"))(t)
}

func TestPackReplacesOnlyTheManifest(t *testing.T) {
	wasm, other := wasmtest.WithCustom(wasmtest.Echoing(), "other", []byte("kept")), bot(t)
	other.ID = "other"
	packed := testenv.Must(Pack(testenv.Must(Pack(wasm, other))(t), bot(t)))(t)
	if !bytes.HasPrefix(packed, wasm) || !bytes.Equal(packed, testenv.Must(Pack(wasm, bot(t)))(t)) || !reflect.DeepEqual(testenv.Must(Inspect(packed))(t), bot(t)) {
		t.Errorf("got %q", packed)
	}
}

func TestPackRefusesWhatTheHostWould(t *testing.T) {
	for _, wasm := range []string{"", "\x00asm", "#!/bin/sh\n"} {
		if _, err := Pack([]byte(wasm), bot(t)); fault.Code(err) != "invalid_module" {
			t.Errorf("%q: %v", wasm, err)
		}
	}
	if _, err := Pack(wasmtest.Echoing(), &abi.Manifest{ABI: abi.Version}); fault.Code(err) != "invalid_module" {
		t.Errorf("a manifest with no id: %v", err)
	}
	if _, err := Build(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "connector new") {
		t.Errorf("a folder with no manifest: %v", err)
	}
}

func TestBundledConnectorsBuildFromTheEmbeddedSource(t *testing.T) {
	cache, bundles := filepath.Join(t.TempDir(), "new"), testenv.Must(Bundled())(t)
	for id, bundle := range bundles {
		wasm, err := bundle.Build(t.Context(), cache)
		if err != nil {
			t.Fatalf("%s: %v", id, err)
		}
		if m := testenv.Must(Inspect(wasm))(t); m.ID != id {
			t.Errorf("the folder %s holds %s", id, m.ID)
		}
		if linked := linkedParts(wasm); linked != "" {
			t.Errorf("%s links %s", id, linked)
		}
	}
	if left := testenv.Must(os.ReadDir(cache))(t); len(left) != len(bundles) {
		t.Errorf("the cache holds %v", left)
	}
	t.Setenv("PATH", "")
	if _, err := bundles["webhook"].Build(t.Context(), cache); err != nil {
		t.Errorf("from the cache: %v", err)
	}
	if _, err := bundles["webhook"].Build(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "needs Go on the PATH") {
		t.Errorf("with no Go and no cache: %v", err)
	}
}

func TestGuestsUseTheRootsDependencies(t *testing.T) {
	for root, guest := range map[string][]byte{"go.mod": guestMod, "go.sum": guestSum} {
		lines := map[string]bool{}
		for line := range strings.Lines(string(testenv.Must(os.ReadFile("../../../" + root))(t))) {
			lines[withoutComment(line)] = true
		}
		for line := range strings.Lines(string(guest)) {
			if withoutComment(line) != "" && !lines[withoutComment(line)] {
				t.Errorf("%s lacks %q", root, withoutComment(line))
			}
		}
	}
}

func withoutComment(line string) string {
	line, _, _ = strings.Cut(line, " //")
	return strings.TrimSpace(line)
}
