package manifest

import (
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

var forbiddenHeaders = []string{
	"host", "content-length", "expect", "referer",
	// Hop by hop.
	"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings",
	// Credentials.
	"authorization", "cookie", "cookie2",
	// A partial or encoded response could carry a secret past the guard.
	"range", "if-range", "request-range", "accept-encoding", "accept-charset",
	// These would change the method, path or origin after it was checked.
	"x-http-method", "x-http-method-override", "x-method-override", "x-rewrite-url", "x-host", "x-http-host-override",
	"forwarded", "x-forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip",
}

var forbiddenPrefixes = []string{"proxy-", "x-forwarded-", "x-original-", "x-bulkhead-"}

// ForbiddenHeader reports whether a guest may not set this header. A
// credential may use Authorization and Cookie, but none of the others.
func ForbiddenHeader(name string) bool {
	// CGI-style servers read "_" as "-".
	name = strings.ReplaceAll(strings.ToLower(name), "_", "-")
	return slices.Contains(forbiddenHeaders, name) ||
		slices.ContainsFunc(forbiddenPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// CredentialHeader reports whether a credential may go into this header.
func CredentialHeader(name string) bool {
	carriesCredentials := strings.EqualFold(name, "Authorization") || strings.EqualFold(name, "Cookie")
	return httpguts.ValidHeaderFieldName(name) && (carriesCredentials || !ForbiddenHeader(name))
}

// NamedField returns the config field in a name of the form "{field}".
func NamedField(name string) (field string, ok bool) {
	if !strings.HasPrefix(name, "{") || !strings.HasSuffix(name, "}") {
		return "", false
	}
	return name[1 : len(name)-1], true
}
