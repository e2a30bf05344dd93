package pack

import (
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// CheckKind refuses a file that no manifest can make a connector of, and says what it is.
func CheckKind(wasm []byte) error {
	sections, err := meter.Sections(wasm)
	if err != nil {
		return manifest.Refuse("%v", err)
	}
	if kind := meter.Classify(sections); kind != meter.Connector {
		return manifest.Refuse("%s", kind.Advice())
	}
	return nil
}
