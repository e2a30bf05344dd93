package manifest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// FuzzManifest checks that any JSON or CBOR is either refused with a fault, or gives a manifest
// that can be packed and read again.
func FuzzManifest(f *testing.F) {
	bundled, _ := filepath.Glob("../../../../guests/*/connector.json")
	for _, path := range bundled {
		text, _ := os.ReadFile(path)
		m, err := FromJSON(text)
		if err != nil {
			f.Fatal(err)
		}
		packed, _ := ToCBOR(m)
		f.Add(text)
		f.Add(packed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, read := range []func([]byte) (*abi.Manifest, error){FromJSON, FromCBOR} {
			m, err := read(data)
			if err != nil {
				if fault.Code(err) == "" {
					t.Fatalf("not a fault: %v", err)
				}
				continue
			}
			SchemaWithAdmission(m)
			packed, err := ToCBOR(m)
			if err == nil {
				_, err = FromCBOR(packed)
			}
			if err != nil {
				t.Fatalf("accepted, but not once it is packed: %v", err)
			}
		}
	})
}
