// Package wire turns an operation's arguments into its HTTP request, and the response into a result. It refuses a
// value that a server could read as another value, another parameter or another operation. Start reading at
// Binding.Request.
package wire

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// Endpoint is the manifest's name for the business system.
const Endpoint = "api"

// FormType is the media type of a form body.
const FormType = "application/x-www-form-urlencoded"

// The limits of a request, which lie within those of the host.
const (
	maxTarget  = 16 << 10
	maxHeaders = 16 << 10
)

// Binding holds everything from the document that is needed to call one operation.
type Binding struct {
	Method string `json:"method"`
	// Path is a percent-encoded template.
	Path string `json:"path"`
	// Shadowing lists the document's more specific paths, which some values in Path would match.
	Shadowing  []string    `json:"rivals,omitempty"`
	Parameters []Parameter `json:"parameters,omitempty"`
	// Reserved are query parameters that carry credentials.
	Reserved []string `json:"reserved,omitempty"`
	// MediaType is the body's type: FormType or a kind of JSON.
	MediaType string `json:"media_type,omitempty"`
	// Fields lists the fields of a form body that have their own style.
	Fields []Parameter `json:"fields,omitempty"`
}

// Style says how a parameter is serialised.
type Style string

// OpenAPI's styles, and JSON for a parameter with that content.
const (
	Simple         Style = "simple"
	Label          Style = "label"
	Matrix         Style = "matrix"
	Form           Style = "form"
	SpaceDelimited Style = "spaceDelimited"
	PipeDelimited  Style = "pipeDelimited"
	DeepObject     Style = "deepObject"
	JSON           Style = "json"
)

// Parameter says how one argument is sent.
type Parameter struct {
	In       string `json:"in,omitempty"`
	Name     string `json:"name"`
	Style    Style  `json:"style"`
	Explode  bool   `json:"explode,omitempty"`
	Required bool   `json:"required,omitempty"`
}

// Request returns the request for these arguments. Its errors are for the caller to read.
func (b *Binding) Request(argumentsJSON string) (sdk.Request, error) {
	arguments, err := tree.ParseJSON([]byte(argumentsJSON))
	if err != nil {
		return sdk.Request{}, fmt.Errorf("the arguments are not valid JSON: %w", err)
	}
	if err := b.check(arguments); err != nil {
		return sdk.Request{}, err
	}
	request := sdk.Request{Method: b.Method, Target: sdk.Target{Endpoint: Endpoint}}
	var errs [4]error
	request.Path, errs[0] = b.path(arguments.Get("path"))
	request.Query, errs[1] = b.query(arguments.Get("query"))
	request.Headers, errs[2] = b.headers(arguments.Get("header"))
	if body := arguments.Get("body"); body != nil {
		request.Body, errs[3] = b.body(body)
	}
	if err := errors.Join(errs[:]...); err != nil {
		return sdk.Request{}, err
	}
	if len(request.Path)+len(request.Query) > maxTarget {
		return sdk.Request{}, fmt.Errorf("the path and query may have %d KiB together", maxTarget>>10)
	}
	if arguments.Get("body") != nil {
		request.Headers["Content-Type"] = b.MediaType
	}
	return request, nil
}

// check refuses unknown arguments, which would be dropped silently, and missing ones.
func (b *Binding) check(arguments *tree.Node) error {
	if arguments.Kind() != tree.Object {
		return errors.New("the arguments must be an object")
	}
	for _, group := range arguments.Members() {
		if group.Key == "body" && b.MediaType != "" {
			continue
		}
		if group.Value.Kind() != tree.Object || !slices.Contains([]string{"path", "query", "header"}, group.Key) {
			return fmt.Errorf("this operation takes no such %.80q", group.Key)
		}
		for _, given := range group.Value.Members() {
			if !slices.ContainsFunc(b.Parameters, func(p Parameter) bool { return p.In == group.Key && p.Name == given.Key }) {
				return fmt.Errorf("this operation has no %s parameter %.80q", group.Key, given.Key)
			}
		}
	}
	for _, p := range b.Parameters {
		if p.Required && p.absent(arguments.Get(p.In).Get(p.Name)) {
			return p.refuse("needs a value")
		}
	}
	return nil
}

// absent reports whether there is nothing to send. Only the JSON style can send null.
func (p Parameter) absent(value *tree.Node) bool {
	return value == nil || value.Kind() == tree.Null && p.Style != JSON
}

func (p Parameter) refuse(format string, args ...any) error {
	return fmt.Errorf("%s.%.80s %s", p.In, p.Name, fmt.Sprintf(format, args...))
}

// escape leaves only unreserved characters. A space becomes %20, as "+" is a space only to some servers.
func escape(text string) string { return strings.ReplaceAll(url.QueryEscape(text), "+", "%20") }

// escapeSeparator encodes the separators that a URL cannot hold.
var escapeSeparator = strings.NewReplacer(" ", "%20", "|", "%7C")

// entries returns the members of a list or object that holds only plain values.
func (p Parameter) entries(value *tree.Node) ([]tree.Member, error) {
	entries := value.Items()
	if value.Kind() == tree.Object {
		entries = value.Members()
	}
	if len(entries) == 0 {
		return nil, p.refuse("is empty, which cannot be told from no value; give it an entry or leave it out")
	}
	for _, entry := range entries {
		if !entry.Value.Scalar() {
			return nil, p.refuse("may hold only strings, numbers and booleans")
		}
	}
	return entries, nil
}

// join writes a value as one text, with separator between its entries and
// equals between a key and its value. Servers often decode before they split,
// so no escape can protect a separator inside an entry.
func (p Parameter) join(value *tree.Node, separator, equals string, encode func(string) string) (string, error) {
	if p.Style == JSON {
		return encode(string(value.AppendJSON(nil))), nil
	}
	if value.Scalar() {
		return encode(value.Text()), nil
	}
	entries, err := p.entries(value)
	if err != nil {
		return "", err
	}
	texts := make([]string, len(entries))
	for i, entry := range entries {
		if strings.Contains(entry.Value.Text(), separator) || strings.Contains(entry.Key, separator) {
			return "", p.refuse("has an entry with %q in it, which separates the entries", separator)
		}
		texts[i] = encode(entry.Value.Text())
		if value.Kind() == tree.Object {
			if strings.Contains(entry.Key, equals) {
				return "", p.refuse("has a key with %q in it, which ends a key", equals)
			}
			texts[i] = encode(entry.Key) + escapeSeparator.Replace(equals) + texts[i]
		}
	}
	if len(texts) == 1 && texts[0] == "" {
		return "", p.refuse("holds only an empty string, which cannot be told from an empty list")
	}
	return strings.Join(texts, escapeSeparator.Replace(separator)), nil
}

// simple writes a value in the style of headers and most paths.
func (p Parameter) simple(value *tree.Node, encode func(string) string) (string, error) {
	if p.Explode {
		return p.join(value, ",", "=", encode)
	}
	return p.join(value, ",", ",", encode)
}

var reservedHeaders = []string{
	// OpenAPI says to ignore parameters with these names.
	"accept", "content-type", "authorization",
	// The host refuses these from a connector.
	"host", "content-length", "expect", "referer", "cookie", "cookie2",
	"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings",
	"range", "if-range", "request-range", "accept-encoding", "accept-charset",
	"x-http-method", "x-http-method-override", "x-method-override", "x-rewrite-url", "x-host", "x-http-host-override",
	"forwarded", "x-forwarded", "via", "x-real-ip", "x-client-ip", "true-client-ip",
}

var reservedPrefixes = []string{"proxy-", "x-forwarded-", "x-original-", "x-bulkhead-"}

// FoldHeader normalises a header's name. CGI-style servers ignore case, and treat "_" as "-".
func FoldHeader(name string) string { return strings.ReplaceAll(strings.ToLower(name), "_", "-") }

// ReservedHeader reports whether no argument may set this header.
func ReservedHeader(name string) bool {
	name = FoldHeader(name)
	return slices.Contains(reservedHeaders, name) ||
		slices.ContainsFunc(reservedPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

func (b *Binding) headers(values *tree.Node) (map[string]string, error) {
	headers, size := map[string]string{"Accept": "application/json, */*;q=0.8"}, 0
	for _, p := range b.Parameters {
		value := values.Get(p.Name)
		if p.In != "header" || p.absent(value) {
			continue
		}
		// Headers have no escapes. Servers trim them, and differ on bytes beyond ASCII.
		intact := true
		text, err := p.simple(value, func(piece string) string {
			intact = intact && piece != "" && piece == strings.TrimSpace(piece) &&
				!strings.ContainsFunc(piece, func(r rune) bool { return r < ' ' || r > '~' })
			return piece
		})
		if err != nil {
			return nil, err
		}
		if !intact {
			return nil, p.refuse("must be printable ASCII on one line, not empty, with no space at either end")
		}
		headers[p.Name] = text
		size += len(p.Name) + len(text)
	}
	if size > maxHeaders {
		return nil, fmt.Errorf("the headers may have %d KiB together", maxHeaders>>10)
	}
	return headers, nil
}
