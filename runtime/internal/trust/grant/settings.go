package grant

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// MaxSecret is the largest size of a secret, in bytes.
const MaxSecret = 16 << 10

// Settings are what an operator entered for a connection.
type Settings struct {
	// Config holds the public fields, as DecodeObject returns them.
	Config map[string]any
	// Secrets holds the plain values of the secrets that are set, including generated ones.
	Secrets map[string]string
}

func invalid(field, format string, args ...any) error {
	return fault.New(fault.Invalid, "invalid_config", format, args...).At(field)
}

// Check returns the first problem with the settings, as a fault that names the field and never
// quotes a secret. If complete is false, required secrets and the hidden parts of
// addresses may be missing, so that a disabled
// connection can be saved without them.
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
	if err := checkAddressesWhole(m, config); err != nil && complete {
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
		case anyLeaf(value, isUnstorable):
			return invalid(field, "%q holds a NUL character or a number out of range", name)
		case anyLeaf(value, func(leaf any) bool { text, _ := leaf.(string); return secrets.Contains([]byte(text)) }):
			return holdsSecret(name)
		}
	}
	return nil
}

func holdsSecret(setting string) error {
	return invalid("config."+setting, "%q holds one of this connection's secrets, and is not kept private; change one of them", setting)
}

func isUnstorable(leaf any) bool {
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
		sentVerbatim := c.Header != "" && c.Basic == "" && c.OAuth == nil && conditionHolds(c.When, config)
		if sentVerbatim && strings.HasSuffix(scheme, " ") && strings.HasPrefix(strings.ToLower(secrets[c.Secret]), strings.ToLower(scheme)) {
			return invalid("secrets."+c.Secret, "%q must be entered without the word %s, which the host adds", c.Secret, strings.TrimSpace(scheme))
		}
	}
	return checkKeys(m, config, secrets)
}

// checkKeys reports a malformed signing key when it is saved, rather than at the first request.
func checkKeys(m *abi.Manifest, config map[string]any, secrets map[string]string) error {
	proofs := activeProofs(m, config)
	for _, credential := range m.Credentials {
		if credential.Sign != nil && conditionHolds(credential.When, config) {
			proofs = append(proofs, abi.Proof{HMAC: credential.Secret, Signature: *credential.Sign})
		}
	}
	for _, proof := range proofs {
		name, field, key := verificationKey(proof, config, secrets)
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

func checkSchema(m *abi.Manifest, config map[string]any, secrets map[string]string, complete bool) error {
	if len(m.Schema) == 0 {
		return nil
	}
	schema, err := schemacheck.Compile(m.Schema)
	if err != nil {
		return err
	}
	secretFields, document := manifest.SecretFields(m), maps.Clone(config)
	for _, name := range secretFields {
		if value, set := secrets[name]; set {
			document[name] = value
		}
	}
	err = schema.Check(context.Background(), document)
	if _, limited := errors.AsType[*schemacheck.LimitError](err); limited {
		return invalid("config", "the settings have %v", err)
	}
	failure, ok := errors.AsType[*schemacheck.Invalid](err)
	if !ok {
		return err
	}
	var first *fault.Error
	for _, leaf := range failure.Causes() {
		if f, ok := errors.AsType[*fault.Error](explain(m, config, leaf, complete)); ok && (first == nil || f.Field < first.Field) {
			first = f
		}
	}
	if first == nil {
		return nil
	}
	// The message may quote the value.
	if name := strings.TrimPrefix(first.Field, "config."); IsHidden(HideAddresses(m, config)[name]) {
		return invalid(first.Field, "%q does not have the form that the connector expects", name)
	}
	return first
}

// checkPositions checks the header and parameter names that come from settings, by the same rules
// as names in the manifest.
func checkPositions(m *abi.Manifest, config map[string]any) error {
	for _, c := range m.Credentials {
		if !conditionHolds(c.When, config) {
			continue
		}
		if field, ok := manifest.NamedField(c.Header); ok && !manifest.CredentialHeader(positionName(c.Header, config)) {
			return invalid("config."+field, "%q must be the name of a header that can carry a key, such as X-Api-Key", field)
		}
		if field, ok := manifest.NamedField(c.Query); ok && positionName(c.Query, config) == "" {
			return invalid("config."+field, "%q must be the name of a query parameter, such as api_key", field)
		}
	}
	return nil
}

// Generate returns a value for a generated secret: 52 letters and digits, which need no escaping anywhere.
func Generate() string { return rand.Text() + rand.Text() }
