package catalog

import (
	"bytes"
	"encoding/json"
	"fmt"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// Config is a connector's settings as JSON, with their addresses masked.
//
// The database has each masked address inside an object with the one key maskKey. A version from before addresses
// were sealed would send to the mask as if it were the address. It refuses the object, and fails the connection.
type Config []byte

const maskKey = "sealed by a later version"

// storedForm returns a config as the database has it.
func storedForm(m *abi.Manifest, config Config) (string, error) {
	settings, err := grant.DecodeObject(config)
	if err != nil {
		return "", err
	}
	for name, value := range settings {
		if grant.IsMaskedAddress(m, name, value) {
			settings[name] = map[string]any{maskKey: value}
		}
	}
	encoded, err := json.Marshal(settings)
	return string(encoded), err
}

// Scan undoes storedForm.
func (c *Config) Scan(column any) error {
	var stored []byte
	switch column := column.(type) {
	case []byte:
		stored = bytes.Clone(column)
	case string:
		stored = []byte(column)
	default:
		return fmt.Errorf("a connection's config is a %T, and not JSON", column)
	}
	if *c = stored; !bytes.Contains(stored, []byte(maskKey)) {
		return nil
	}
	settings, err := grant.DecodeObject(stored)
	if err != nil {
		return err
	}
	for name, value := range settings {
		if wrapper, _ := value.(map[string]any); len(wrapper) == 1 && grant.IsHidden(wrapper[maskKey]) {
			settings[name] = wrapper[maskKey]
		}
	}
	*c, err = json.Marshal(settings)
	return err
}
