package catalog

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/wire"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

const (
	maxDescription = 2000
	maxBinding     = 256 << 10
)

func (r *reader) operation(e *entry, budget int) (sdk.Operation, error) {
	operation := sdk.Operation{Name: e.name, Description: describe(e), Method: e.method, Path: e.template}
	if e.operation.Kind() != tree.Object {
		return operation, errors.New("it is not an object")
	}
	if e.method == "TRACE" {
		return operation, errors.New("TRACE would echo the request's credentials")
	}
	if err := r.setPolicy(e, &operation); err != nil {
		return operation, err
	}
	binding := wire.Binding{Method: e.method, Path: e.template, Shadowing: r.paths.shadowing(e.template), Reserved: r.credentials.query}
	inputs, err := r.parameters(e, &binding)
	if err != nil {
		return operation, err
	}
	body, err := r.body(e, &binding)
	if err != nil {
		return operation, err
	}
	if operation.Schema, err = r.schemas.Arguments(append(inputs, body...), budget); err != nil {
		return operation, err
	}
	operation.Binding = sdk.Pack(binding)
	if len(operation.Binding) > maxBinding {
		return operation, fmt.Errorf("its parameters, and the paths that their values could match, take more than %d KiB", maxBinding>>10)
	}
	return operation, nil
}

func describe(e *entry) string {
	summary := tree.Shorten(cmp.Or(e.operation.Get("summary"), e.item.Get("summary")).Text(), maxDescription)
	text := tree.Shorten(cmp.Or(e.operation.Get("description"), e.item.Get("description")).Text(), maxDescription)
	if !strings.HasPrefix(text, summary) {
		text = summary + "\n\n" + text
	}
	text = cmp.Or(text, e.method+" "+e.path)
	if e.operation.Get("deprecated").True() {
		text = "Deprecated. " + text
	}
	return tree.Shorten(text, maxDescription)
}

// scopePrefix returns the first tag, or else the first segment of the path that is not a variable.
func scopePrefix(e *entry) string {
	var candidates []string
	if tags := e.operation.Get("tags").Items(); len(tags) > 0 {
		candidates = append(candidates, tags[0].Value.Text())
	}
	for segment := range strings.SplitSeq(e.path, "/") {
		if !strings.Contains(segment, "{") {
			candidates = append(candidates, segment)
		}
	}
	for _, candidate := range candidates {
		if words := strings.FieldsFunc(tree.Shorten(candidate, maxScope-len(".write")), invalidInScope); len(words) > 0 {
			return strings.Join(words, "-")
		}
	}
	return "root"
}

const (
	maxID = 256
	// maxGeneratedName is the longest tool name that model APIs accept.
	maxGeneratedName = 64
)

// assignNames gives each entry a name that does not depend on the document's order, since permissions are granted
// by name. Operations that would share a name each get a suffix. If just one of them has the name as its
// operationId, it keeps the name.
func assignNames(entries []*entry) {
	ids, generated := map[string]int{}, map[string]int{}
	for _, e := range entries {
		if e.name = operationID(e); e.name != "" {
			ids[e.name]++
		} else {
			e.name = generatedName(e)
			generated[e.name]++
		}
	}
	uses := map[string]int{}
	for _, e := range entries {
		if ids[e.name] > 1 || operationID(e) == "" && ids[e.name]+generated[e.name] > 1 {
			e.name = withHashSuffix(e.name, e)
		}
		uses[e.name]++
	}
	for _, e := range entries {
		if uses[e.name] > 1 {
			e.err = errors.New("another operation has the same name; give each its own operationId")
		}
	}
}

func operationID(e *entry) string {
	id := strings.TrimSpace(e.operation.Get("operationId").Text())
	if len(id) > maxID || id == "*" || strings.ContainsFunc(id, unicode.IsControl) {
		return ""
	}
	return id
}

// generatedName turns GET /orders/{id} into get_orders_by_id.
func generatedName(e *entry) string {
	text := strings.ToLower(e.method) + " " + strings.ReplaceAll(e.path, "{", " by ")
	words := strings.FieldsFunc(text, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	name := strings.Join(words, "_")
	if len(name) > maxGeneratedName || name == "" {
		return withHashSuffix(name, e)
	}
	return name
}

func withHashSuffix(name string, e *entry) string {
	sum := sha256.Sum256([]byte(e.method + " " + e.path))
	suffix := "_" + hex.EncodeToString(sum[:4])
	return strings.ToValidUTF8(name[:min(len(name), maxGeneratedName-len(suffix))], "") + suffix
}
