package grant

import (
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// ErrOtherSubject refuses a request whose path has another subject where a declared path has the caller.
var ErrOtherSubject = abi.Errorf(abi.CodeDenied, "the path names another subject than the caller")

// SubjectPaths returns the start of each declared path that has the subject field, up to the segment that has it.
func SubjectPaths(operations []abi.Operation, field string) (paths []string) {
	identity := Identity{SubjectField: field}
	for _, operation := range operations {
		for _, step := range operation.Steps() {
			templates := strings.Split(step.Path, "/")
			for i, template := range templates {
				if slices.ContainsFunc(placeholder.FindAllString(template, -1), identity.isSubjectPlaceholder) {
					paths = append(paths, strings.Join(templates[:i+1], "/"))
				}
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// ConfineRead holds a read that its operation does not declare to the caller. Nobody has reviewed such a request, so on the
// tools endpoint its path may name no other subject, and its query gets the subject field if it has it nowhere else.
func (g *Grant) ConfineRead(r abi.Request, identity *Identity) (abi.Request, error) {
	if identity.SubjectField == "" {
		return r, nil
	}
	named, err := identity.checkPath(r.Path)
	if err != nil {
		return r, err
	}
	for name := range r.Headers {
		named = named || identity.isSubjectField(name)
	}
	if r.Endpoint == g.Manifest.Tools.Endpoint && !named {
		r.Query = identity.addToQuery(g.withLinkQuery(r.Target).Query)
	}
	return r, nil
}

func (identity *Identity) addToQuery(query string) string {
	for pair := range strings.SplitSeq(query, "&") {
		key, _, _ := strings.Cut(pair, "=")
		if name, _ := url.QueryUnescape(key); name == identity.SubjectField {
			return query
		}
	}
	return joinQuery(query, url.Values{identity.SubjectField: {identity.Subject}}.Encode())
}

// checkPath reports whether a path names the caller. It refuses one that a lenient server could read as naming someone else.
func (identity *Identity) checkPath(path string) (named bool, err error) {
	segments, err := splitPath(escapeInvalid(path))
	if err != nil {
		return false, err
	}
	// Some servers decode a path before they split it.
	pieces := segments
	if !strings.ContainsAny(identity.Subject, `/\`) {
		pieces = lenientSegments(segments)
	}
	for _, subjectPath := range identity.SubjectPaths {
		templates := strings.Split(subjectPath, "/")[1:]
		if len(templates) == 0 {
			continue
		}
		last := templates[len(templates)-1]
		anyone, caller := regexp.MustCompile("(?i)"+(&Identity{}).segmentPattern(last)), regexp.MustCompile(identity.segmentPattern(last))
		for _, at := range endsOf(templates[:len(templates)-1], pieces) {
			if at == len(pieces) || !anyone.MatchString(pieces[at]) {
				continue
			} else if !caller.MatchString(pieces[at]) {
				return false, ErrOtherSubject
			}
			named = true
		}
	}
	return named, nil
}

func lenientSegments(segments []string) []string {
	return strings.FieldsFunc(strings.Join(segments, "/"), func(r rune) bool { return r == '/' || r == '\\' })
}

// endsOf returns each number of leading segments that the templates could stand for, if a placeholder's value may hold slashes.
func endsOf(templates, segments []string) []int {
	ends := []int{0}
	for _, template := range templates {
		if len(ends) == 0 {
			break
		}
		var next []int
		if placeholder.MatchString(template) {
			for end := ends[0] + 1; end <= len(segments); end++ {
				next = append(next, end)
			}
		} else {
			for _, at := range ends {
				if at < len(segments) && sameLiteral(template, segments[at]) {
					next = append(next, at+1)
				}
			}
		}
		ends = next
	}
	return ends
}

// sameLiteral compares as the most lenient server would, which ignores letter case and ";parameters".
func sameLiteral(template, segment string) bool {
	name, _, _ := strings.Cut(segment, ";")
	return strings.EqualFold(unescapeLiteral(template), segment) || strings.EqualFold(unescapeLiteral(template), name)
}

// Resembles reports whether a lenient server could take a request's path for the declared one.
func Resembles(r abi.Request, step abi.Step) bool {
	segments, err := splitPath(escapeInvalid(r.Path))
	segments = lenientSegments(segments)
	return err == nil && slices.Contains(endsOf(lenientSegments([]string{step.Path}), segments), len(segments))
}

// IdentifyRedirect puts the caller's identity into a request that Redirect returned, under the rules of ConfineRead.
// It returns the request's path, under the tools endpoint if it is there.
func (g *Grant) IdentifyRedirect(request *http.Request, identity *Identity) (path string, err error) {
	address := request.URL
	path, onTools := address.EscapedPath(), false
	if e := g.endpoints[g.Manifest.Tools.Endpoint]; e != nil {
		origin, err := manifest.ParseOrigin(address.String(), "")
		if onTools = err == nil && e.allowsRedirect(origin, request.Method); onTools {
			path = strings.TrimPrefix(path, strings.TrimRight(e.origin.Path, "/"))
		}
	}
	if identity.SubjectField != "" {
		named, err := identity.checkPath(path)
		if err != nil {
			return "", err
		}
		if address.RawQuery = identity.applyToPairs(address.RawQuery); onTools && !named {
			address.RawQuery = identity.addToQuery(address.RawQuery)
		}
	}
	identity.setHeaders(request.Header)
	if secret := g.secrets[g.Manifest.Tools.Sign]; secret != "" {
		signed := verify.Request{Method: request.Method, Path: "/" + strings.TrimPrefix(address.EscapedPath(), "/"), Query: address.RawQuery, Header: request.Header}
		if err := verify.Sign(identitySignature, secret, signed, time.Now()); err != nil {
			return "", denied("the request cannot be signed: %v", err)
		}
	}
	return path, nil
}
