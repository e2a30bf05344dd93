package model

import (
	"encoding/base64"
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// descriptiveHeaders hold ordinary words, such as a product's name. Masking those would spoil every text that has them.
var descriptiveHeaders = []string{"anthropic-beta", "http-referer", "openai-beta", "referer", "user-agent", "x-openrouter-title", "x-title"}

var (
	credentialName = regexp.MustCompile(`(?i)key|token|secret|passw|auth|credential|signature|session`)
	schemeAndToken = regexp.MustCompile(`^([A-Za-z][\w-]*) +(\S+)$`)
	nameAndValue   = regexp.MustCompile(`([\w.-]+)=(?:"([^"]*)"|([^\s;,&"=][^\s;,&"]*))`)
)

// headerPart is a header's value, or a piece of it that a server may echo alone.
type headerPart struct {
	text string
	// credential is false for a piece that may be an ordinary word, such as the provider in a gateway's JSON.
	credential bool
}

// partsOf returns a value, and what is inside it: the strings of JSON, the token after a scheme, or the values of name=value pairs.
func partsOf(value string, credential bool) []headerPart {
	parts := []headerPart{{value, credential}}
	var decoded any
	if strings.ContainsAny(value, `{["`) && json.Unmarshal([]byte(value), &decoded) == nil {
		return append(parts, partsOfJSON(decoded, false)...)
	}
	if match := schemeAndToken.FindStringSubmatch(value); match != nil {
		scheme, token := strings.ToLower(match[1]), match[2]
		parts = append(parts, headerPart{token, scheme == "bearer" || scheme == "basic" || credentialName.MatchString(scheme)})
		if login, err := base64.StdEncoding.DecodeString(token); scheme == "basic" && err == nil {
			user, password, _ := strings.Cut(string(login), ":")
			parts = append(parts, headerPart{user, password == ""}, headerPart{password, true})
		}
	}
	for _, pair := range nameAndValue.FindAllStringSubmatch(value, -1) {
		parts = append(parts, headerPart{pair[2] + pair[3], credentialName.MatchString(pair[1])})
	}
	return parts
}

func partsOfJSON(value any, credential bool) (parts []headerPart) {
	switch value := value.(type) {
	case string:
		return partsOf(value, credential)
	case []any:
		for _, item := range value {
			parts = append(parts, partsOfJSON(item, credential)...)
		}
	case map[string]any:
		for name, item := range value {
			parts = append(parts, partsOfJSON(item, credentialName.MatchString(name))...)
		}
	}
	return parts
}

func (s service) secretParts() []headerPart {
	parts := []headerPart{{s.key, true}}
	for name, value := range s.headers {
		if !slices.Contains(descriptiveHeaders, strings.ToLower(name)) {
			parts = append(parts, partsOf(value, true)...)
		}
	}
	return parts
}

// secrets returns what to mask in any text, longest first so that masking one cannot leave part of another.
func (s service) secrets() (secrets []string) {
	for _, part := range s.secretParts() {
		if part.credential && !blank(part.text) {
			secrets = append(secrets, part.text)
		}
	}
	slices.Sort(secrets)
	secrets = slices.Compact(secrets)
	slices.SortStableFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	return secrets
}

// redact masks the service's own words. They get a wider search than other text, since it may quote any piece of a header.
func (s service) redact(text string) string {
	var echoes []string
	for _, part := range s.secretParts() {
		if part.credential || len(part.text) >= guard.MinLength {
			echoes = append(echoes, part.text)
		}
	}
	return guard.NewEchoes(echoes...).RedactString(text)
}
