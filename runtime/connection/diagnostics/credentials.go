package diagnostics

import (
	"regexp"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

const credentialWords = `token|secret|password|api[-_]?key|auth(?:orization|entication)?\b|jwt|oidc|session|cookie`

var (
	credentialHeader    = regexp.MustCompile(`(?i)` + credentialWords)
	credentialParameter = regexp.MustCompile(`(?i)((?:^|&)[^=&]*(?:` + credentialWords + `)[^=&]*=)[^&]*`)
)

// maskCredentials hides the headers and query parameters whose names suggest a credential. A proxy or a sender may
// add one that the host does not know, and that a reader of messages must not get.
func maskCredentials(envelope []byte) ([]byte, error) {
	var call Input
	if err := abi.Unmarshal(envelope, &call); err != nil {
		return nil, err
	}
	masked := false
	response, _ := call.Args["response"].(map[string]any)
	for _, message := range []map[string]any{call.Args, response} {
		headers, _ := message["headers"].(map[string]any)
		for name := range headers {
			if credentialHeader.MatchString(name) {
				headers[name], masked = guard.Placeholder, true
			}
		}
	}
	if query, _ := call.Args["query"].(string); credentialParameter.MatchString(query) {
		call.Args["query"], masked = credentialParameter.ReplaceAllString(query, "${1}"+guard.Placeholder), true
	}
	if !masked {
		return envelope, nil
	}
	return abi.Marshal(call)
}
