package grant

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

func checkSchema(m *abi.Manifest, config map[string]any, secrets map[string]string, complete bool) error {
	if len(m.Schema) == 0 {
		return nil
	}
	schema, err := manifest.CompileSchema(m.Schema)
	if err != nil {
		return err
	}
	secretFields, document := manifest.SecretFields(m), maps.Clone(config)
	for _, name := range secretFields {
		if value, set := secrets[name]; set {
			document[name] = value
		}
	}
	err = schema.Validate(document)
	failure, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	var first *fault.Error
	for _, leaf := range leaves(failure) {
		if f, ok := errors.AsType[*fault.Error](explain(m, leaf, complete)); ok && (first == nil || f.Field < first.Field) {
			first = f
		}
	}
	if first == nil {
		return nil
	}
	return first
}

func leaves(failure *jsonschema.ValidationError) []*jsonschema.ValidationError {
	if len(failure.Causes) == 0 {
		return []*jsonschema.ValidationError{failure}
	}
	var all []*jsonschema.ValidationError
	for _, cause := range failure.Causes {
		all = append(all, leaves(cause)...)
	}
	return all
}

// explain words one failure. It is nil for secrets that may be missing.
func explain(m *abi.Manifest, failure *jsonschema.ValidationError, complete bool) error {
	place, secretFields := failure.InstanceLocation, manifest.SecretFields(m)
	if required, ok := failure.ErrorKind.(*kind.Required); ok && len(place) == 0 {
		for _, name := range required.Missing {
			if !slices.Contains(secretFields, name) {
				return invalid("config."+name, "%q is required", name)
			} else if complete {
				return invalid("secrets."+name, "the secret %q is required; enter it, or disable the connection", name)
			}
		}
		return nil
	}
	// The library's messages quote the value.
	if len(place) > 0 && slices.Contains(secretFields, place[0]) {
		return invalid("secrets."+place[0], "%q does not have the form that the connector expects; check that all of it was copied", place[0])
	}
	reason := failure.ErrorKind.LocalizedString(message.NewPrinter(language.English))
	if len(place) == 0 {
		return invalid("config", "the settings do not fit the connector: %s", reason)
	}
	description, _ := manifest.Properties(m)[place[0]]["description"].(string)
	return invalid("config."+place[0], "%q: %.300s", strings.Join(place, "."), cmp.Or(commonSlip(failure.ErrorKind, description), reason))
}

// commonSlip words the failures that typing and pasting cause, where the library's words would not say what to do.
func commonSlip(failure jsonschema.ErrorKind, description string) string {
	switch failure := failure.(type) {
	case *kind.Type:
		if failure.Got == "number" && slices.Contains(failure.Want, "string") {
			return "this is text, so put the number in quotes"
		}
	case *kind.Pattern:
		if strings.TrimSpace(failure.Got) != failure.Got {
			return "remove the space or line break around it"
		}
		if description != "" {
			return fmt.Sprintf("%.80q is not in the right form. %s", failure.Got, description)
		}
	}
	return ""
}
