package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/schema"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/spelling"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/wire"
)

const maxParameters = 1000

// styles lists the styles that each location allows, the default first.
var styles = map[string][]wire.Style{
	"path":   {wire.Simple, wire.Label, wire.Matrix},
	"query":  {wire.Form, wire.SpaceDelimited, wire.PipeDelimited, wire.DeepObject},
	"header": {wire.Simple},
}

// credentials are the names of the parameters that carry an API key.
type credentials struct{ header, query []string }

func findCredentials(document *tree.Node, options Options) (found credentials) {
	add := func(in, name string) {
		if in == "header" && name != "" {
			found.header = append(found.header, wire.FoldHeader(name))
		}
		if in == "query" && name != "" {
			found.query = append(found.query, strings.ToLower(name))
		}
	}
	add("header", options.KeyHeader)
	add("query", options.KeyQuery)
	for _, member := range document.Get("components").Get("securitySchemes").Members() {
		if scheme, err := document.Follow(member.Value); err == nil && scheme.Get("type").Text() == "apiKey" {
			add(location(scheme), scheme.Get("name").Text())
		}
	}
	return found
}

// parameters adds an operation's parameters to its binding, and returns them as inputs.
func (r *reader) parameters(e *entry, binding *wire.Binding) ([]schema.Input, error) {
	nodes, err := r.mergedParameters(e)
	if err != nil {
		return nil, err
	}
	var undeclared []string
	for _, segment := range wire.Segments(e.template) {
		undeclared = append(undeclared, segment.Variables...)
	}
	slices.Sort(undeclared)
	undeclared = slices.Compact(undeclared)

	var inputs []schema.Input
	for _, node := range nodes {
		p := wire.Parameter{In: location(node), Name: node.Get("name").Text(), Required: node.Get("required").True()}
		switch {
		case p.In == "cookie" && p.Required:
			return nil, fmt.Errorf("it requires the cookie %.80q, and cookies are not sent", p.Name)
		case p.In == "cookie" || r.reserved(p) || p.In == "path" && !slices.Contains(undeclared, p.Name):
			continue
		case p.In == "path":
			p.Required = true
			undeclared = slices.DeleteFunc(undeclared, func(name string) bool { return name == p.Name })
		}
		valueSchema, err := encoding(node, &p)
		if err = cmp.Or(err, checkHolder(node)); err != nil {
			return nil, fmt.Errorf("its parameter %.80q %w", p.Name, err)
		}
		binding.Parameters = append(binding.Parameters, p)
		inputs = append(inputs, schema.Input{Group: p.In, Name: p.Name, Required: p.Required, Description: node.Get("description").Text(), Schema: valueSchema})
	}
	// Documents often forget to declare a variable of the path.
	for _, name := range undeclared {
		binding.Parameters = append(binding.Parameters, wire.Parameter{In: "path", Name: name, Style: wire.Simple, Required: true})
		inputs = append(inputs, schema.Input{Group: "path", Name: name, Required: true})
	}
	return inputs, nil
}

// mergedParameters returns the parameters of the path and the operation. The operation's override the path's.
func (r *reader) mergedParameters(e *entry) ([]*tree.Node, error) {
	for _, holder := range []*tree.Node{e.item, e.operation} {
		for _, member := range holder.Members() {
			if spelling.Near(member.Key, "parameters") && (member.Key != "parameters" || member.Value.Kind() != tree.Array && member.Value.Kind() != tree.Null) {
				return nil, fmt.Errorf("it has %.80q, which must be a list named parameters", member.Key)
			}
		}
	}
	shared, own := e.item.Get("parameters").Items(), e.operation.Get("parameters").Items()
	if len(shared)+len(own) > maxParameters {
		return nil, fmt.Errorf("it has more than %d parameters", maxParameters)
	}
	var nodes []*tree.Node
	positions := map[[2]string]int{}
	for _, item := range slices.Concat(shared, own) {
		node, err := r.document.Follow(item.Value)
		if err != nil {
			return nil, err
		}
		in, name := location(node), node.Get("name").Text()
		if name == "" {
			return nil, errors.New("one of its parameters has no name")
		}
		if in == "header" {
			name = strings.ToLower(name)
		}
		if at, seen := positions[[2]string{in, name}]; seen {
			nodes[at] = node
		} else {
			positions[[2]string{in, name}] = len(nodes)
			nodes = append(nodes, node)
		}
	}
	return nodes, nil
}

func location(node *tree.Node) string {
	return strings.ToLower(strings.TrimSpace(node.Get("in").Text()))
}

func (r *reader) reserved(p wire.Parameter) bool {
	if p.In == "header" {
		return wire.ReservedHeader(p.Name) || slices.Contains(r.credentials.header, wire.FoldHeader(p.Name))
	}
	return p.In == "query" && (p.Name == wire.MethodOverride || slices.Contains(r.credentials.query, strings.ToLower(p.Name)))
}

// encoding sets how a parameter is written, and returns the schema of its value.
func encoding(node *tree.Node, p *wire.Parameter) (*tree.Node, error) {
	allowed := styles[p.In]
	if allowed == nil {
		return nil, fmt.Errorf("is in %.20q; OpenAPI 3 has path, query, header and cookie", p.In)
	}
	if p.In == "header" && strings.ContainsFunc(p.Name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
		return nil, errors.New("is not a valid name for a header")
	}
	content := node.Get("content").Members()
	if len(content) == 0 {
		return node.Get("schema"), style(node, allowed, p)
	}
	switch mediaType := baseType(content[0].Key); {
	case isJSON(mediaType):
		p.Style = wire.JSON
	case mediaType == "text/plain":
		p.Style = allowed[0]
	default:
		return nil, fmt.Errorf("has the content %.80q; only JSON and plain text are sent", mediaType)
	}
	if node.Get("schema") != nil {
		return nil, errors.New("has both schema and content; keep one")
	}
	return content[0].Value.Get("schema"), checkHolder(content[0].Value)
}

// checkHolder checks a parameter, a body or a media type for a rule that would not be read.
func checkHolder(node *tree.Node) error {
	for _, member := range node.Members() {
		switch key := member.Key; {
		case key == "required" && member.Value.Kind() != tree.Bool:
			return errors.New("must give required as true or false")
		case key == "required" || key == "schema" || key == "type" && node.Get("schema") != nil:
		case spelling.Near(key, "schema") || spelling.Near(key, "required"):
			return fmt.Errorf("has the unknown key %.80q; write %s", key, spelling.Nearest(key, []string{"schema", "required"}))
		case schema.MeantKeyword(key) != "":
			return fmt.Errorf("has %.80q outside its schema, where it has no effect; move it inside", key)
		}
	}
	return nil
}

func style(node *tree.Node, allowed []wire.Style, p *wire.Parameter) error {
	p.Style = cmp.Or(wire.Style(node.Get("style").Text()), allowed[0])
	if !slices.Contains(allowed, p.Style) {
		return fmt.Errorf("has the style %.40q, which OpenAPI does not allow there", p.Style)
	}
	p.Explode = p.Style == wire.Form
	if explode := node.Get("explode"); explode != nil {
		p.Explode = explode.Text() == "true"
	}
	return nil
}

// body adds an operation's request body to its binding. It returns one input, or none if there is no body.
func (r *reader) body(e *entry, binding *wire.Binding) ([]schema.Input, error) {
	body, err := r.document.Follow(e.operation.Get("requestBody"))
	content := body.Get("content").Members()
	if err != nil || len(content) == 0 {
		return nil, err
	}
	required := body.Get("required").True()
	if e.method == "GET" || e.method == "HEAD" {
		if required {
			return nil, errors.New("it requires a body, which GET and HEAD do not carry")
		}
		return nil, nil
	}
	var media *tree.Node
	if binding.MediaType, media = chooseMedia(content); binding.MediaType == "" {
		return nil, fmt.Errorf("its body is %.80s; only JSON and URL-encoded forms are sent", content[0].Key)
	}
	if err := cmp.Or(checkHolder(body), checkHolder(media)); err != nil {
		return nil, fmt.Errorf("its body %w", err)
	} else if body.Get("schema") != nil || media.Get("required").True() && !required {
		return nil, errors.New("its body must have schema under its media type, and required beside content")
	}
	if binding.MediaType == wire.FormType {
		if binding.Fields, err = fields(media.Get("encoding")); err != nil {
			return nil, err
		}
	}
	return []schema.Input{{Group: "body", Required: required, Description: body.Get("description").Text(), Schema: media.Get("schema")}}, nil
}

// chooseMedia prefers plain JSON, then other JSON, then a form, then a wildcard that includes JSON.
func chooseMedia(content []tree.Member) (mediaType string, media *tree.Node) {
	best := 0
	for _, member := range content {
		// Parameters such as "version=2" can matter to the server, so they stay.
		rank, sent := 0, member.Key
		switch base := baseType(member.Key); {
		case base == "*/*" || base == "application/*" || base == "application/*+json":
			rank, sent = 1, "application/json"
		case base == wire.FormType:
			rank, sent = 2, wire.FormType
		case base == "application/json":
			rank = 4
		case isJSON(base):
			rank = 3
		}
		if rank > best {
			best, mediaType, media = rank, sent, member.Value
		}
	}
	return mediaType, media
}

func baseType(mediaType string) string {
	base, _, _ := strings.Cut(mediaType, ";")
	return strings.ToLower(strings.TrimSpace(base))
}

func isJSON(base string) bool {
	return strings.HasSuffix(base, "/json") || strings.HasSuffix(base, "+json")
}

func fields(encodings *tree.Node) ([]wire.Parameter, error) {
	var fields []wire.Parameter
	for _, member := range encodings.Members() {
		p, node := wire.Parameter{Name: member.Key}, member.Value
		switch {
		case node.Get("style") != nil || node.Get("explode") != nil || node.Get("allowReserved") != nil:
			if err := style(node, styles["query"], &p); err != nil {
				return nil, fmt.Errorf("its form field %.80q %w", p.Name, err)
			}
		case isJSON(baseType(node.Get("contentType").Text())):
			p.Style = wire.JSON
		default:
			continue
		}
		fields = append(fields, p)
	}
	return fields, nil
}
