// Package pack builds connector modules and describes what they ask for. A packed module is one
// WebAssembly file with its manifest, and optionally a signature, in custom sections.
//
// Start at Build, which compiles Go source and attaches the manifest. link.go gives the source net/http
// and slog. signature.go signs and verifies modules, and bundled.go builds the connectors that ship with the host.
// describe.go and widens.go put a manifest, and what a new version adds to it, into sentences for an operator.
// Nothing here runs a module's code.
package pack

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// MaxModule is the largest size of a module, in bytes.
const MaxModule = 32 << 20

// ManifestFile is the name of the manifest in a connector's source folder.
const ManifestFile = "connector.json"

// DevSuffix ends the version of a development build, for which the host logs every call.
const DevSuffix = manifest.DevSuffix

// ReadManifest reads and checks a connector.json.
func ReadManifest(path string) (*abi.Manifest, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no %s; name a connector's folder, or start one with `bulkhead connector new`", path)
	} else if err != nil {
		return nil, err
	}
	return manifest.FromJSON(data)
}

// Inspect returns the manifest of a packed module. It runs no code.
func Inspect(wasm []byte) (*abi.Manifest, error) { return manifest.FromModule(wasm) }

// Pack returns the module with this manifest. Any earlier manifest and signature are removed.
func Pack(wasm []byte, m *abi.Manifest) ([]byte, error) {
	stripped, err := removeSections(wasm, abi.ManifestSection, signatureSection)
	if err != nil {
		return nil, err
	}
	encoded, err := manifest.ToCBOR(m)
	if err != nil {
		return nil, err
	}
	if _, err := manifest.FromCBOR(encoded); err != nil {
		return nil, err
	}
	return append(stripped, customSection(abi.ManifestSection, encoded)...), nil
}

// removeSections returns a copy of the module that lacks the named custom sections.
func removeSections(wasm []byte, names ...string) ([]byte, error) {
	sections, err := meter.Sections(wasm)
	if err != nil {
		return nil, manifest.Refuse("%v", err)
	}
	const headerSize = 8
	kept := slices.Clone(wasm[:headerSize])
	for _, section := range sections {
		if !slices.Contains(names, section.Name) {
			kept = append(kept, section.Raw...)
		}
	}
	return kept, nil
}

func customSection(name string, contents []byte) []byte {
	const id = 0
	body := slices.Concat([]byte{byte(len(name))}, []byte(name), contents)
	return append(binary.AppendUvarint([]byte{id}, uint64(len(body))), body...)
}

// Build compiles the Go connector in dir, and packs it with the connector.json there.
func Build(ctx context.Context, dir string) ([]byte, error) {
	m, err := ReadManifest(filepath.Join(dir, ManifestFile))
	if err != nil {
		return nil, err
	}
	wasm, err := compile(ctx, dir)
	if err != nil {
		return nil, err
	}
	return Pack(wasm, m)
}
