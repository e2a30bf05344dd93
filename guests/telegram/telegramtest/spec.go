package telegramtest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/datatest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// spec is a machine-readable description of the Bot API.
type spec struct {
	Methods, Types map[string]struct {
		Fields   []field
		Subtypes []string
	}
}

type field struct {
	Name     string
	Types    []string
	Required bool
}

const specFile = "telegram-bot-api.json"

// loadSpec returns nil if the data is absent. It reports that in a subtest, which is
// skipped, or fails when CI=true, so that the rest of the caller's test still runs.
func loadSpec(t *testing.T) *spec {
	t.Helper()
	data, found := datatest.Find(t, specFile)
	if !found {
		t.Run("requests match the Bot API", func(t *testing.T) { datatest.Missing(t, specFile) })
		return nil
	}
	return parseSpec(t, data)
}

func parseSpec(t *testing.T, data []byte) *spec {
	t.Helper()
	var s spec
	testenv.Check(t, json.Unmarshal(data, &s))
	return &s
}

// check accepts every request if there is no spec. loadSpec has reported that.
func (s *spec) check(r Request) error {
	if s == nil {
		return nil
	}
	method, known := s.Methods[r.Method]
	if !known {
		return fmt.Errorf("there is no method %q", r.Method)
	}
	return s.checkFields(r.Method, method.Fields, r.Params)
}

func (s *spec) checkFields(owner string, fields []field, object Object) error {
	for name := range object {
		if !slices.ContainsFunc(fields, func(f field) bool { return f.Name == name }) {
			return fmt.Errorf("%s has no field %q", owner, name)
		}
	}
	for _, f := range fields {
		value, given := object[f.Name]
		if (given || f.Required) && !slices.ContainsFunc(f.Types, func(kind string) bool { return s.fits(kind, value) }) {
			return fmt.Errorf("%s.%s must be %s, not %v", owner, f.Name, strings.Join(f.Types, " or "), value)
		}
	}
	return nil
}

func (s *spec) fits(kind string, value any) bool {
	switch value := value.(type) {
	case string:
		return kind == "String"
	case bool:
		return kind == "Boolean"
	case File:
		return kind == "InputFile"
	case json.Number:
		_, err := value.Int64()
		return kind == "Float" || kind == "Integer" && err == nil
	case []any:
		element, isArray := strings.CutPrefix(kind, "Array of ")
		return isArray && !slices.ContainsFunc(value, func(v any) bool { return !s.fits(element, v) })
	case Object:
		described, known := s.Types[kind]
		if len(described.Subtypes) > 0 {
			return slices.ContainsFunc(described.Subtypes, func(subtype string) bool { return s.fits(subtype, value) })
		}
		return known && s.checkFields(kind, described.Fields, value) == nil
	}
	return false
}
