package grant

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

// Identity is who is acting in a call of an operation. Only the host states it.
type Identity struct {
	Subject, Tenant string
	Invocation      string
	// SubjectField, if set, names a parameter or body field that must hold the subject.
	SubjectField string
}

// identitySignature is described for business systems in docs/agent-setup.md.
var identitySignature = abi.Signature{
	Header: "X-Bulkhead-Signature", Prefix: "v1=", Timestamp: &abi.Timestamp{Header: "X-Bulkhead-Timestamp"},
	Signed: "{timestamp}\n{method}\n{path}\n{query}\n{body_sha256}\n" +
		"{header:X-Bulkhead-Subject}\n{header:X-Bulkhead-Tenant}\n{header:X-Bulkhead-Invocation}",
}

func (who *Identity) state(header http.Header) {
	set := func(name, value string) {
		if value != "" {
			header.Set(name, escapeBytes(value, "%"))
		}
	}
	set("X-Bulkhead-Subject", who.Subject)
	set("X-Bulkhead-Tenant", who.Tenant)
	set("X-Bulkhead-Invocation", who.Invocation)
}

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

// IsOperation reports whether a request is the one that the operation describes, made for this subject.
func (g *Grant) IsOperation(r abi.Request, operation abi.Operation, who Identity) bool {
	segments, err := splitPath(escapeStrays(r.Path))
	templates := strings.Split(operation.Path, "/")[1:]
	if err != nil || g.Manifest.Tools == nil || r.Endpoint != g.Manifest.Tools.Endpoint ||
		method(r) != operation.Method || len(segments) != len(templates) {
		return false
	}
	for i, template := range templates {
		literals, names := placeholder.Split(template, -1), placeholder.FindAllString(template, -1)
		pattern := "^"
		for j, literal := range literals {
			if decoded, err := url.PathUnescape(literal); err == nil {
				literal = decoded
			}
			pattern += regexp.QuoteMeta(literal)
			if j < len(names) && who.names(strings.Trim(names[j], "{}")) {
				pattern += regexp.QuoteMeta(who.Subject)
			} else if j < len(names) {
				pattern += ".+"
			}
		}
		if matched, _ := regexp.MatchString(pattern+"$", segments[i]); !matched {
			return false
		}
	}
	return true
}

// names also takes what a lenient server would read as the field: another case, or "field[0]".
func (who *Identity) names(key string) bool {
	if strings.EqualFold(key, who.SubjectField) {
		return key != ""
	}
	key, _, _ = strings.Cut(key, "[")
	return key != "" && strings.EqualFold(key, who.SubjectField)
}

// Apply puts the subject wherever the request has the subject field: in its
// query, its headers, or at the top of a JSON or form body.
func (who *Identity) Apply(r abi.Request) (abi.Request, error) {
	if who.SubjectField == "" {
		return r, nil
	}
	r.Query, r.Headers, r.Form = who.inPairs(r.Query), maps.Clone(r.Headers), slices.Clone(r.Form)
	isForm := false
	for name, value := range r.Headers {
		if who.names(name) {
			r.Headers[name] = who.Subject
		}
		isForm = isForm || strings.EqualFold(name, "Content-Type") && strings.Contains(strings.ToLower(value), "x-www-form-urlencoded")
	}
	for i, field := range r.Form {
		if who.names(field.Name) {
			r.Form[i] = abi.FormField{Name: field.Name, Value: who.Subject}
		}
	}
	// Many servers read a body as JSON whatever its stated type, so a form is held to both readings.
	var err error
	if r.Body, err = who.inObject(r.Body); isForm {
		r.Body = []byte(who.inPairs(string(r.Body)))
	}
	return r, err
}

func (who *Identity) inPairs(encoded string) string {
	pairs := strings.Split(encoded, "&")
	for i, pair := range pairs {
		key, _, _ := strings.Cut(pair, "=")
		if name, _ := url.QueryUnescape(key); who.names(name) {
			pairs[i] = key + "=" + url.QueryEscape(who.Subject)
		}
	}
	return strings.Join(pairs, "&")
}

func (who *Identity) inObject(body []byte) ([]byte, error) {
	object, _ := DecodeObject(body) // any other body has no fields
	if object == nil && bytes.HasPrefix(bytes.TrimLeft(body, "\uFEFF \t\r\n"), []byte("{")) {
		// A lenient server would still find the field in it.
		return nil, denied("the body starts as a JSON object but is not one, so the host cannot put the subject into it")
	}
	found := false
	for key, value := range object {
		if !who.names(key) {
			continue
		}
		// A number that spells the subject keeps its type.
		if number, ok := value.(json.Number); !ok || fmt.Sprint(number) != who.Subject {
			object[key] = who.Subject
		}
		found = true
	}
	if !found {
		return body, nil
	}
	return json.Marshal(object)
}
