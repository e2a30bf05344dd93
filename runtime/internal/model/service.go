package model

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const (
	maxHeaders         = 16
	maxHeaderNameBytes = 128
)

// reservedHeaders frame the request or its answer, so only the client sets them.
var reservedHeaders = []string{
	"Accept", "Accept-Encoding", "Anthropic-Version", "Connection", "Content-Encoding", "Content-Length", "Content-Type", "Expect",
	"Host", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// service is an address with the credentials that go to it.
type service struct {
	baseURL, key string
	headers      map[string]string
	anthropic    bool
}

func trimKey(key string) string {
	return strings.TrimSpace(strings.TrimPrefix(strings.TrimSpace(key), "Bearer "))
}

func checkKey(key string) error {
	if len(key) > maxSettingBytes || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fault.Request("key", "The key must be at most %d ASCII characters, with no spaces or line breaks. Copy it again.", maxSettingBytes)
	}
	return nil
}

// keyHeader returns the header that carries the key.
func (s service) keyHeader() (name, value string) {
	switch {
	case s.anthropic:
		return "X-Api-Key", s.key
	case s.isAzure():
		return "Api-Key", s.key
	}
	return "Authorization", "Bearer " + s.key
}

// header returns the headers that every request to the service has.
func (s service) header() http.Header {
	header := http.Header{}
	for name, value := range s.headers {
		header.Set(name, value)
	}
	if s.key != "" {
		header.Set(s.keyHeader())
	}
	if s.anthropic {
		header.Set("Anthropic-Version", "2023-06-01")
	}
	return header
}

// checkedHeaders returns a trimmed copy of the extra headers, or nil if there are none.
// An error never quotes a value, or a name that is not valid, which may be a pasted line with its value.
func (s service) checkedHeaders() (checked map[string]string, err error) {
	if len(s.headers) > maxHeaders {
		return nil, fault.Request("headers", "There can be at most %d extra headers.", maxHeaders)
	} else if len(s.headers) > 0 {
		checked = map[string]string{}
	}
	keyName, _ := s.keyHeader()
	seen := map[string]bool{}
	for _, given := range slices.Sorted(maps.Keys(s.headers)) {
		name, value := strings.TrimSpace(given), strings.TrimSpace(s.headers[given])
		canonical := http.CanonicalHeaderKey(name)
		switch {
		case len(name) > maxHeaderNameBytes || !httpguts.ValidHeaderFieldName(name):
			return nil, fault.Request("headers", "A header's name must be 1 to %d letters, digits or dashes, with no colon or space.", maxHeaderNameBytes)
		case slices.Contains(reservedHeaders, canonical):
			return nil, fault.Request("headers", "Bulkhead sets the header %s itself.", canonical)
		case canonical == keyName && s.key != "":
			return nil, fault.Request("headers", "The header %s carries the key. Leave out one of the two.", canonical)
		case seen[canonical]:
			return nil, fault.Request("headers", "The header %s is given twice.", name)
		case value == "" || len(value) > maxSettingBytes || strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }):
			return nil, fault.Request("headers", "Each header needs a value of 1 to %d ASCII characters, on one line.", maxSettingBytes)
		}
		checked[name], seen[canonical] = value, true
	}
	return checked, nil
}

// newHTTPClient returns a client that follows no redirect, so credentials go only to the address that they were saved for.
func newHTTPClient(transport http.RoundTripper) *http.Client {
	if transport == nil {
		transport = defaultTransport
	}
	return &http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}
