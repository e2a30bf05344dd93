package route

import (
	"net/netip"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// validator trims and validates a request's fields in place, and keeps the first error.
type validator struct{ err error }

func (v *validator) require(ok bool, field, format string, args ...any) {
	if !ok && v.err == nil {
		v.err = fault.Request(field, "%q "+format, append([]any{field}, args...)...)
	}
}

func (v *validator) text(field string, value *string, maxLength int) {
	*value = strings.TrimSpace(*value)
	v.require(utf8.RuneCountInString(*value) <= maxLength, field, "may have %d characters", maxLength)
	v.require(postgres.Text(*value) == *value, field, "must not hold a NUL character")
}

// line validates required text of one line.
func (v *validator) line(field string, value *string, maxLength int) {
	v.text(field, value, maxLength)
	v.require(*value != "", field, "must not be empty")
	v.require(!strings.ContainsFunc(*value, unicode.IsControl), field, "must be one line of text")
}

// list validates each entry as a line and removes duplicates. The result is never nil.
func (v *validator) list(field string, values *[]string, maxEntries, maxLength int) {
	v.require(len(*values) <= maxEntries, field, "may have %d entries", maxEntries)
	unique, seen := []string{}, map[string]bool{}
	for _, value := range *values {
		if v.line(field, &value, maxLength); !seen[value] {
			unique, seen[value] = append(unique, value), true
		}
	}
	*values = unique
}

func (v *validator) scopes(field string, values *[]string) {
	v.list(field, values, 4*maxListed, 200)
	for _, scope := range *values {
		prefix := strings.TrimSuffix(scope, ".*")
		v.require(scope == All || !strings.Contains(prefix, All), field, `has %q; "*" may stand alone, or at the end after a dot`, scope)
	}
}

func (v *validator) permission(p Permission) {
	v.require(p == Read || p == ReadWrite, "permission", `must be "read" or "readwrite"`)
}

func (v *validator) revision(value string) {
	v.require(len(value) == 64 && strings.Trim(value, "0123456789abcdef") == "", "expected_revision",
		"must be the 64 hexadecimal characters of the revision that was read")
}

// parseStrictURL parses an absolute URL. It rejects a user, a fragment, and characters that a browser would parse differently.
func parseStrictURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && u.Hostname() != "" && u.User == nil && !strings.ContainsAny(text, `#\ `)
}

func isLoopback(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "http" && u.Port() != "" && (address.IsLoopback() || u.Hostname() == "localhost")
}
