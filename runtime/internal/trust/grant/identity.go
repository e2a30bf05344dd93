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

// Identity says who is calling an operation. Only the host can put it into a request.
type Identity struct {
	Subject, Tenant string
	Invocation      string
	// SubjectField, if set, names a parameter or body field that must hold the subject.
	SubjectField string
	// SubjectPaths are where the provider's paths have that field; see the function SubjectPaths.
	SubjectPaths []string
}

// identitySignature is described for business systems in docs/agent-setup.md.
var identitySignature = abi.Signature{
	Header: "X-Bulkhead-Signature", Prefix: "v1=", Timestamp: &abi.Timestamp{Header: "X-Bulkhead-Timestamp"},
	Signed: "{timestamp}\n{method}\n{path}\n{query}\n{body_sha256}\n" +
		"{header:X-Bulkhead-Subject}\n{header:X-Bulkhead-Tenant}\n{header:X-Bulkhead-Invocation}",
}

func (identity *Identity) setHeaders(header http.Header) {
	set := func(name, value string) {
		if value != "" {
			header.Set(name, escapeBytes(value, "%"))
		}
	}
	set("X-Bulkhead-Subject", identity.Subject)
	set("X-Bulkhead-Tenant", identity.Tenant)
	set("X-Bulkhead-Invocation", identity.Invocation)
}

var placeholder = regexp.MustCompile(`\{[^{}]*\}`)

// Fits reports whether a request is the declared one, made for this subject. literal is the length of the
// declared path without its placeholders, by which the closest of several is chosen.
func (g *Grant) Fits(r abi.Request, step abi.Step, identity *Identity) (literal int, fits bool) {
	segments, err := splitPath(escapeInvalid(r.Path))
	templates := strings.Split(step.Path, "/")[1:]
	if err != nil || g.Manifest.Tools == nil || r.Endpoint != g.Manifest.Tools.Endpoint || method(r) != step.Method || len(segments) != len(templates) {
		return 0, false
	}
	for i, template := range templates {
		if matched, _ := regexp.MatchString(identity.segmentPattern(template), segments[i]); !matched {
			return 0, false
		}
	}
	return len(placeholder.ReplaceAllString(step.Path, "")), true
}

// segmentPattern returns the regular expression for one decoded segment of a declared path.
func (identity *Identity) segmentPattern(template string) string {
	names, pattern := placeholder.FindAllString(template, -1), "^"
	for i, literal := range placeholder.Split(template, -1) {
		pattern += quote(unescapeLiteral(literal))
		if i < len(names) && identity.isSubjectPlaceholder(names[i]) {
			pattern += quote(identity.Subject)
		} else if i < len(names) {
			pattern += ".+"
		}
	}
	return pattern + "$"
}

// quote returns a regular expression for the text, which compiles even if the text is not UTF-8.
func quote(text string) string { return regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD")) }

func unescapeLiteral(literal string) string {
	if decoded, err := url.PathUnescape(literal); err == nil {
		return decoded
	}
	return literal
}

func (identity *Identity) isSubjectPlaceholder(name string) bool {
	return identity.isSubjectField(strings.Trim(name, "{}"))
}

// isSubjectField also accepts the spellings that a lenient server would read as the field: another
// letter case, or "field[0]".
func (identity *Identity) isSubjectField(key string) bool {
	if strings.EqualFold(key, identity.SubjectField) {
		return key != ""
	}
	key, _, _ = strings.Cut(key, "[")
	return key != "" && strings.EqualFold(key, identity.SubjectField)
}

// Apply overwrites the subject field with the subject, wherever the request has that field: in its
// query, its headers, or the top level of a JSON or form body.
func (identity *Identity) Apply(r abi.Request) (abi.Request, error) {
	if identity.SubjectField == "" {
		return r, nil
	}
	r.Query, r.Headers, r.Form = identity.applyToPairs(r.Query), maps.Clone(r.Headers), slices.Clone(r.Form)
	isForm := false
	for name, value := range r.Headers {
		if identity.isSubjectField(name) {
			r.Headers[name] = identity.Subject
		}
		isForm = isForm || strings.EqualFold(name, "Content-Type") && strings.Contains(strings.ToLower(value), "x-www-form-urlencoded")
	}
	for i, field := range r.Form {
		if identity.isSubjectField(field.Name) {
			r.Form[i] = abi.FormField{Name: field.Name, Value: identity.Subject}
		}
	}
	// Many servers parse a body as JSON whatever its content type, so a form body is checked as both.
	var err error
	r.Body, err = identity.applyToJSON(r.Body)
	if isForm {
		r.Body = []byte(identity.applyToPairs(string(r.Body)))
	}
	return r, err
}

func (identity *Identity) applyToPairs(encoded string) string {
	pairs := strings.Split(encoded, "&")
	for i, pair := range pairs {
		// Some servers also end a pair at ";".
		pieces := strings.Split(pair, ";")
		for j, piece := range pieces {
			key, _, _ := strings.Cut(piece, "=")
			if name, _ := url.QueryUnescape(key); identity.isSubjectField(name) {
				pairs[i] = strings.Join(append(pieces[:j], key+"="+url.QueryEscape(identity.Subject)), ";")
				break
			}
		}
	}
	return strings.Join(pairs, "&")
}

func (identity *Identity) applyToJSON(body []byte) ([]byte, error) {
	object, _ := DecodeObject(body) // any other body has no fields
	if object == nil && bytes.HasPrefix(bytes.TrimLeft(body, "\uFEFF \t\r\n"), []byte("{")) {
		// A lenient server would still find the field in it.
		return nil, denied("the body starts as a JSON object but is not one, so the host cannot put the subject into it")
	}
	found := false
	for key, value := range object {
		if !identity.isSubjectField(key) {
			continue
		}
		// A number that equals the subject stays a number.
		if number, ok := value.(json.Number); !ok || fmt.Sprint(number) != identity.Subject {
			object[key] = identity.Subject
		}
		found = true
	}
	if !found {
		return body, nil
	}
	return json.Marshal(object)
}
