package grant

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// MaxSecret is the most bytes in a secret.
const MaxSecret = 16 << 10

// Settings are what an operator gave a connector.
type Settings struct {
	// Config holds the public fields, as DecodeObject returns them.
	Config map[string]any
	// Secrets holds those that are set, generated ones among them.
	Secrets map[string]string
}

func invalid(field, format string, args ...any) error {
	return fault.New(fault.Invalid, "invalid_config", format, args...).At(field)
}

// Check reports the first thing wrong with the settings, as a fault that names
// the field and never quotes a secret. Unless they must be complete, required
// secrets may be missing, so that a connection can be saved while it is disabled.
func Check(m *abi.Manifest, settings Settings, complete bool) error {
	if err := checkConfig(m, settings); err != nil {
		return err
	}
	config := withDefaults(m, settings.Config)
	if err := checkSecrets(m, config, settings.Secrets); err != nil {
		return err
	}
	if err := checkSchema(m, config, settings.Secrets, complete); err != nil {
		return err
	}
	if _, err := SecretOrigins(m, config); err != nil {
		return err
	}
	return checkPositions(m, config)
}

func checkConfig(m *abi.Manifest, settings Settings) error {
	properties, secretFields := manifest.Properties(m), manifest.SecretFields(m)
	secrets := guard.New(slices.Collect(maps.Values(settings.Secrets))...)
	for _, name := range slices.Sorted(maps.Keys(settings.Config)) {
		field, value := "config."+name, settings.Config[name]
		switch {
		case name == "name":
			return invalid(field, `"name" is not a setting: the connection's id is its name`)
		case slices.Contains(secretFields, name):
			return invalid(field, "%q is a secret: put it in secrets, not in config", name)
		case properties[name] == nil:
			return invalid(field, "%s has no setting %q%s", m.ID, name, suggest(name, slices.Collect(maps.Keys(properties))))
		case anyLeaf(value, unstorable):
			return invalid(field, "%q holds a NUL character or a number out of range", name)
		case anyLeaf(value, func(leaf any) bool { text, _ := leaf.(string); return secrets.Contains([]byte(text)) }):
			return invalid(field, "%q holds one of this connection's secrets, and is not kept private; change one of them", name)
		}
	}
	return nil
}

func unstorable(leaf any) bool {
	if number, ok := leaf.(json.Number); ok {
		_, err := number.Float64()
		return err != nil
	}
	text, _ := leaf.(string)
	return strings.ContainsRune(text, 0)
}

// UnknownSecret is the fault for a secret that the manifest does not declare.
func UnknownSecret(m *abi.Manifest, name string) error {
	return invalid("secrets."+name, "%s has no secret %q%s", m.ID, name, suggest(name, manifest.SecretFields(m)))
}

func suggest(name string, known []string) string {
	for _, candidate := range known {
		if strings.EqualFold(candidate, strings.TrimSpace(name)) {
			return `; it is spelt "` + candidate + `"`
		}
	}
	if len(known) == 0 {
		return ""
	}
	return "; it has " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
}

func checkSecrets(m *abi.Manifest, config map[string]any, secrets map[string]string) error {
	for _, name := range slices.Sorted(maps.Keys(secrets)) {
		switch {
		case !slices.Contains(manifest.SecretFields(m), name) && !slices.Contains(m.Generated, name):
			return UnknownSecret(m, name)
		case len(secrets[name]) > MaxSecret:
			return invalid("secrets."+name, "%q is longer than %d KiB", name, MaxSecret>>10)
		case strings.ContainsFunc(secrets[name], unicode.IsControl):
			return invalid("secrets."+name, "%q holds a line break or another control character; paste it as one line", name)
		}
	}
	for _, c := range m.Credentials {
		// A scheme such as "Bearer " is often copied with the token.
		scheme, _, _ := strings.Cut(c.Format, "{}")
		sentAsItIs := c.Header != "" && c.Basic == "" && c.OAuth == nil && holds(c.When, config)
		if sentAsItIs && strings.HasSuffix(scheme, " ") && strings.HasPrefix(strings.ToLower(secrets[c.Secret]), strings.ToLower(scheme)) {
			return invalid("secrets."+c.Secret, "%q must be entered without the word %s, which the host adds", c.Secret, strings.TrimSpace(scheme))
		}
	}
	return checkKeys(m, config, secrets)
}

// checkKeys finds a key in the wrong form now, rather than at the first request.
func checkKeys(m *abi.Manifest, config map[string]any, secrets map[string]string) error {
	proofs := activeProofs(m, config)
	for _, credential := range m.Credentials {
		if credential.Sign != nil && holds(credential.When, config) {
			proofs = append(proofs, abi.Proof{HMAC: credential.Secret, Signature: *credential.Sign})
		}
	}
	for _, proof := range proofs {
		name, field, key := proofKey(proof, config, secrets)
		var err error
		switch {
		case key != "" && proof.HMAC != "":
			_, err = verify.Key(proof.Signature, key)
		case key != "" && proof.Ed25519 != "":
			_, err = verify.PublicKey(proof.Signature, key)
		}
		if err != nil {
			return invalid(field, "%q: %v", name, err)
		}
	}
	return nil
}
