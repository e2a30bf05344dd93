// Package manifest reads and validates what a connector declares. The rest of the host may assume
// that every name in a manifest from this package refers to something that is declared.
//
// JSON and CBOR are first read into the same tree of plain values. The tree is compared with the
// structure of abi.Manifest (shape.go), so that an error can give the path of a key. Only then is
// it decoded and checked against the rules, which validate in validate.go lists in order. Start at
// fromTree.
package manifest

import (
	"bytes"
	"fmt"
	"reflect"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// MaxSize is the largest size of a manifest in bytes, as JSON and as CBOR.
const MaxSize = 256 << 10

// DevSuffix ends the version of a development build, for which the driver logs every call.
const DevSuffix = "+dev"

// FromJSON reads a connector.json. As with FromCBOR and FromModule, an error is a *fault.Error with
// the code invalid_module.
func FromJSON(data []byte) (*abi.Manifest, error) {
	if err := checkSize(data); err != nil {
		return nil, err
	}
	var raw jsontext.Value
	if err := strictjson.Decode(data, &raw); err != nil {
		return nil, Refuse("the manifest cannot be read: %.400s", err.Error())
	}
	tree, err := jsonschema.UnmarshalJSON(bytes.NewReader(raw))
	if err != nil {
		return nil, Refuse("the manifest cannot be read: %v", err)
	}
	return fromTree(tree)
}

// FromCBOR reads the contents of a manifest section.
func FromCBOR(data []byte) (*abi.Manifest, error) {
	if err := checkSize(data); err != nil {
		return nil, err
	}
	if bytes.HasPrefix(data, []byte("{")) {
		return nil, Refuse("the manifest section holds JSON, not CBOR; add it with `bulkhead connector pack`")
	}
	var tree any
	if err := abi.Unmarshal(data, &tree); err != nil {
		return nil, Refuse("the manifest is not CBOR with text keys (%.200s); add it with `bulkhead connector pack`", err.Error())
	}
	return fromTree(tree)
}

// FromModule reads the manifest of a module. If the file is something other than a connector, the error says what.
func FromModule(wasm []byte) (*abi.Manifest, error) {
	sections, err := meter.Sections(wasm)
	if err != nil {
		return nil, Refuse("%v", err)
	}
	var found [][]byte
	for _, section := range sections {
		if section.Name == abi.ManifestSection {
			found = append(found, section.Body)
		}
	}
	// A manifest cannot make a connector of another kind of module.
	if kind := meter.Classify(sections); kind == meter.ExtismPlugin || len(found) == 0 && kind != meter.Connector {
		return nil, Refuse("%s", kind.Advice())
	}
	switch len(found) {
	case 0:
		return nil, Refuse("the module has no %s section; add its manifest with `bulkhead connector pack`", abi.ManifestSection)
	case 1:
		return FromCBOR(found[0])
	default:
		return nil, Refuse("the module has %d %s sections; `bulkhead connector pack` replaces them with one", len(found), abi.ManifestSection)
	}
}

// ToCBOR encodes a manifest. Equal manifests give equal bytes.
func ToCBOR(m *abi.Manifest) ([]byte, error) { return abi.Marshal(m) }

func checkSize(data []byte) error {
	if len(data) > MaxSize {
		return Refuse("the manifest is larger than %d KiB; shorten it", MaxSize>>10)
	}
	return nil
}

func fromTree(tree any) (*abi.Manifest, error) {
	object, ok := tree.(map[string]any)
	if !ok {
		return nil, Refuse(`the manifest must be an object, such as {"abi": %d, "id": "hello", ...}`, abi.Version)
	}
	// Check the ABI version first, since another version may differ in every other key.
	if err := checkVersion(object); err != nil {
		return nil, err
	}
	tree, err := normalize("", object, 1)
	if err != nil {
		return nil, err
	}
	if err := checkShape("", tree, reflect.TypeFor[abi.Manifest]()); err != nil {
		return nil, err
	}
	data, err := abi.Marshal(tree)
	if err != nil {
		return nil, Refuse("the manifest cannot be encoded: %v", err)
	}
	if err := checkSize(data); err != nil {
		return nil, err
	}
	m := new(abi.Manifest)
	if err := abi.Unmarshal(data, m); err != nil {
		return nil, Refuse("the manifest cannot be read: %v", err)
	}
	if err := validate(m); err != nil {
		return nil, err
	}
	return m, nil
}

func checkVersion(object map[string]any) error {
	value, _ := normalize("abi", object["abi"], 1)
	version, ok := value.(int64)
	switch {
	case !ok:
		return invalid("abi", "must be the ABI version, as a whole number without quotes; this host runs ABI %d", abi.Version)
	case version != abi.Version:
		return Refuse("the connector is written for ABI %d, and this host runs ABI %d; use a build for ABI %d or a Bulkhead release that runs ABI %d",
			version, abi.Version, abi.Version, version).At("abi")
	}
	return nil
}

// Refuse returns the fault for a module that cannot be installed.
func Refuse(format string, args ...any) *fault.Error {
	return fault.New(fault.Invalid, "invalid_module", format, args...)
}

// invalid returns the fault for one key. The message continues a sentence whose subject is that key.
func invalid(path, format string, args ...any) error {
	path = fmt.Sprintf("%.200s", path)
	return Refuse("in the manifest, %q %s", path, fmt.Sprintf(format, args...)).At(path)
}
