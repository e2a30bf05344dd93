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

// checker tidies what people typed, and keeps the first thing that is wrong.
type checker struct{ err error }

func (c *checker) require(ok bool, field, format string, args ...any) {
	if !ok && c.err == nil {
		c.err = fault.Request(field, "%q "+format, append([]any{field}, args...)...)
	}
}

func (c *checker) text(field string, value *string, limit int) {
	*value = strings.TrimSpace(*value)
	c.require(utf8.RuneCountInString(*value) <= limit, field, "may have %d characters", limit)
	c.require(postgres.Text(*value) == *value, field, "must not hold a NUL character")
}

// line is for text that must be there, on one line.
func (c *checker) line(field string, value *string, limit int) {
	c.text(field, value, limit)
	c.require(*value != "", field, "must not be empty")
	c.require(!strings.ContainsFunc(*value, unicode.IsControl), field, "must be one line of text")
}

// list also drops repeats, and never leaves nil.
func (c *checker) list(field string, values *[]string, entries, limit int) {
	c.require(len(*values) <= entries, field, "may have %d entries", entries)
	tidy, seen := []string{}, map[string]bool{}
	for _, value := range *values {
		if c.line(field, &value, limit); !seen[value] {
			tidy, seen[value] = append(tidy, value), true
		}
	}
	*values = tidy
}

func (c *checker) scopes(field string, values *[]string) {
	c.list(field, values, 4*maxListed, 200)
	for _, scope := range *values {
		prefix := strings.TrimSuffix(scope, ".*")
		c.require(scope == All || !strings.Contains(prefix, All), field, `has %q; "*" may stand alone, or at the end after a dot`, scope)
	}
}

func (c *checker) revision(value string) {
	c.require(len(value) == 64 && strings.Trim(value, "0123456789abcdef") == "", "expected_revision",
		"must be the 64 hexadecimal characters of the revision that was read")
}

// plainURL parses an absolute address that a browser would read the same way.
func plainURL(text string) (*url.URL, bool) {
	u, err := url.Parse(text)
	return u, err == nil && u.Hostname() != "" && u.User == nil && !strings.ContainsAny(text, `#\ `)
}

func onLoopback(u *url.URL) bool {
	address, _ := netip.ParseAddr(u.Hostname())
	return u.Scheme == "http" && u.Port() != "" && (address.IsLoopback() || u.Hostname() == "localhost")
}
