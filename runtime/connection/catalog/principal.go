package catalog

import (
	"slices"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Principal is a user as a business system knows them.
type Principal struct {
	ID     string   `json:"id"`
	Tenant string   `json:"tenant,omitempty"`
	Roles  []string `json:"roles,omitempty"`
}

// String is the principal for a person to read: tenant/id, or the id alone.
func (p Principal) String() string {
	if p.Tenant == "" {
		return p.ID
	}
	return p.Tenant + "/" + p.ID
}

// Check returns a fault, at the given field, unless the principal can be stated in a request exactly as it is.
func (p Principal) Check(field string) error {
	unfit := func(text string) bool {
		return len(text) > abi.MaxID || strings.TrimSpace(text) != text || strings.ContainsFunc(text, unicode.IsControl)
	}
	switch {
	case p.ID == "" || unfit(p.ID):
		field += ".id"
	case unfit(p.Tenant):
		field += ".tenant"
	case len(p.Roles) > maxListed || slices.ContainsFunc(p.Roles, unfit):
		field += ".roles"
	default:
		return nil
	}
	return fault.Request(field, "%q must be one line of 1 to %d bytes, with no space at either end", field, abi.MaxID)
}
