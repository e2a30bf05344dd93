package pack

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// The go.mod and go.sum for the embedded source. A test checks that they agree with the repository's.
var (
	//go:embed guest.mod
	guestMod []byte
	//go:embed guest.sum
	guestSum []byte
)

// Bundle is a connector that ships with the host.
type Bundle struct {
	Manifest *abi.Manifest
	// Source is a hash of everything that the module is built from.
	Source string
	// files holds the source, by its path in the Go module.
	files map[string][]byte
}

// Bundled returns the connectors that ship with the host, by id, without building them.
var Bundled = sync.OnceValues(func() (map[string]*Bundle, error) {
	manifests, err := fs.Glob(guests.Source, "*/"+ManifestFile)
	if err != nil {
		return nil, err
	}
	bundles := map[string]*Bundle{}
	for _, file := range manifests {
		id := path.Dir(file)
		if bundles[id], err = readBundle(id); err != nil {
			return nil, fmt.Errorf("the bundled connector %s: %w", id, err)
		}
	}
	return bundles, nil
})

func readBundle(id string) (*Bundle, error) {
	b := &Bundle{files: map[string][]byte{"go.mod": guestMod, "go.sum": guestSum}}
	err := b.collect(abi.Source, "abi", ".")
	for _, dir := range []string{"sdk", id} {
		if err == nil {
			err = b.collect(guests.Source, "guests", dir)
		}
	}
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(b.files)) {
		fmt.Fprintf(hash, "%s %x\n", name, sha256.Sum256(b.files[name]))
	}
	b.Source = fmt.Sprintf("%x", hash.Sum(nil))
	b.Manifest, err = manifest.FromJSON(b.files[path.Join("guests", id, ManifestFile)])
	return b, err
}

func (b *Bundle) collect(source fs.FS, prefix, dir string) error {
	return fs.WalkDir(source, dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.HasSuffix(name, "_test.go") {
			return err
		}
		b.files[path.Join(prefix, name)], err = fs.ReadFile(source, name)
		return err
	})
}

// Build returns the packed module. A release has it embedded. Any other build reads it from
// cacheDir, or compiles the embedded source, which takes some seconds.
func (b *Bundle) Build(ctx context.Context, cacheDir string) ([]byte, error) {
	if wasm, err := fs.ReadFile(prebuilt, "built/"+b.Manifest.ID+".wasm"); err == nil {
		return wasm, nil
	}
	cached := filepath.Join(cacheDir, b.Manifest.ID+"-"+b.Source[:16]+".wasm")
	if wasm, err := os.ReadFile(cached); err == nil {
		return wasm, nil
	}
	if err := os.MkdirAll(cacheDir, 0o700); err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp(cacheDir, "source-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(root)
	if err := b.writeSource(root); err != nil {
		return nil, err
	}
	wasm, err := compile(ctx, filepath.Join(root, "guests", b.Manifest.ID), "GOWORK=off", "GOFLAGS=-mod=readonly")
	if err == nil {
		wasm, err = Pack(wasm, b.Manifest)
	}
	if err != nil {
		return nil, err
	}
	// Write and then rename, so that the cache never holds a partial file.
	temporary := filepath.Join(root, "packed.wasm")
	if err := os.WriteFile(temporary, wasm, 0o600); err != nil {
		return nil, err
	}
	return wasm, os.Rename(temporary, cached)
}

func (b *Bundle) writeSource(root string) error {
	for name, data := range b.files {
		file := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return err
		}
		if err := os.WriteFile(file, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}
