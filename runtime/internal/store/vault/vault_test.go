package vault

import (
	"bytes"
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

var sampleKey = bytes.Repeat([]byte{0xfb}, keyLength)

func TestOnlyTheSameBytesAndContextOpen(t *testing.T) {
	v, err := newVault(sampleKey)
	if err != nil {
		t.Fatal(err)
	}
	contexts := rapid.SliceOfN(rapid.StringMatching(`[ab]{0,2}`), 0, 3)
	rapid.Check(t, func(t *rapid.T) {
		plain := rapid.SliceOf(rapid.Byte()).Draw(t, "plain")
		context, other := contexts.Draw(t, "context"), contexts.Draw(t, "other")
		sealed := v.Seal(plain, context...)
		if got, err := v.Unseal(sealed, context...); err != nil || !bytes.Equal(got, plain) {
			t.Fatalf("got %x, %v", got, err)
		}
		if bytes.Equal(sealed, v.Seal(plain, context...)) {
			t.Fatal("a nonce was repeated")
		}
		if _, err := v.Unseal(sealed, other...); (err == nil) != slices.Equal(context, other) {
			t.Fatalf("with the other context: %v", err)
		}
		at := rapid.IntRange(0, len(sealed)-1).Draw(t, "at")
		if _, err := v.Unseal(sealed[:at], context...); err == nil {
			t.Fatal("a truncated value opened")
		}
		sealed[at] ^= 1
		if _, err := v.Unseal(sealed, context...); err == nil {
			t.Fatal("a changed value opened")
		}
	})
}

func TestGeneratedKeyIsKeptAndRequired(t *testing.T) {
	db, dir := postgrestest.Open(t), t.TempDir()
	first, err := Open(t.Context(), db, dir, "")
	if err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, keyFile)
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Fatalf("key file: %v, %v", info, err)
	}
	content, _ := os.ReadFile(path)
	empty := t.TempDir()
	for _, again := range []struct{ dir, key string }{{dir, ""}, {empty, string(content)}} {
		v, err := Open(t.Context(), db, again.dir, again.key)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := v.Unseal(first.Seal([]byte("token"))); string(got) != "token" {
			t.Fatalf("got %q, %v", got, err)
		}
	}
	wrong := base64.StdEncoding.EncodeToString(sampleKey)
	for key, want := range map[string]string{"": "is missing", wrong: "is not the one", "hunter2": "32 bytes in base64"} {
		_, err := Open(t.Context(), db, empty, key)
		if err == nil || !strings.Contains(err.Error(), want) || (key != "" && strings.Contains(err.Error(), key)) {
			t.Errorf("key %q: got %v, want %q", key, err, want)
		}
	}
	if left, _ := os.ReadDir(empty); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

func TestOneOfRacingReplicasGeneratesTheKey(t *testing.T) {
	db, root := postgrestest.Open(t), t.TempDir()
	var replicas sync.WaitGroup
	for _, name := range []string{"a", "b", "c", "d"} {
		replicas.Go(func() {
			if _, err := Open(t.Context(), db, filepath.Join(root, name), ""); err != nil && !strings.Contains(err.Error(), "is missing") {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	if files, _ := filepath.Glob(filepath.Join(root, "*", "*")); len(files) != 1 {
		t.Fatalf("key files: %v", files)
	}
}

func TestKeyAsPeopleSaveIt(t *testing.T) {
	clean := base64.StdEncoding.EncodeToString(sampleKey)
	for _, saved := range []string{clean, "\uFEFF" + clean + "\r\n", `"` + clean + `"`, base64.RawURLEncoding.EncodeToString(sampleKey)} {
		if v, err := FromKey(saved, "the key"); err != nil || v.Key() != clean {
			t.Errorf("%q was not read", saved)
		}
	}
}
