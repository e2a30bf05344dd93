// Package catalog turns an OpenAPI 3.0 or 3.1 document into a set of tools. A fault in one operation skips only
// that operation.
//
// Read first collects every operation as an entry, since names and overlapping paths depend on the whole document.
// It then converts each entry (operation.go) into a schema for its arguments and a wire.Binding for its request.
package catalog

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/schema"
	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

const (
	maxDocument   = 16 << 20
	maxOperations = 5000
	// schemaBudget is shared evenly by the operations with a body. Each of the others gets its share among all.
	schemaBudget = 12 << 20
	// maxToolset is below the host's limit for one reply, which must also hold the list of skipped operations.
	maxToolset = 24 << 20
	maxReason  = 400
)

// Options are the connection's settings that affect the tools.
type Options struct {
	BaseURL *url.URL
	// KeyHeader or KeyQuery is where the host puts the API key.
	KeyHeader, KeyQuery string
}

// reader holds what the operations of one document share.
type reader struct {
	document    *tree.Node
	options     Options
	schemas     *schema.Converter
	credentials credentials
	paths       pathTree
	// usesCapabilities says that the document chooses its tools with x-agent-capability.
	usesCapabilities bool
	// sharedCapability is the error for a declaration that is on no operation, and may have been meant for any.
	sharedCapability error
}

// entry is an operation of the document, before it is converted.
type entry struct {
	name, method, path string
	item, operation    *tree.Node
	// template is the path as it is requested, below the base URL.
	template string
	err      error
	// strayCapability is the error for a declaration that is misspelt or out of place.
	strayCapability error
}

// Read returns the tools of a JSON or YAML document. Its errors are for the operator to read.
func Read(data []byte, options Options) (sdk.Toolset, error) {
	if len(data) > maxDocument {
		return sdk.Toolset{}, fmt.Errorf("the document is larger than %d MiB; publish one with only the operations that agents need", maxDocument>>20)
	}
	document, err := tree.Parse(data)
	if err != nil {
		return sdk.Toolset{}, err
	}
	if err := checkVersion(document); err != nil {
		return sdk.Toolset{}, err
	}
	r := &reader{document: document, options: options, schemas: schema.NewConverter(document), credentials: findCredentials(document, options)}
	r.sharedCapability = documentCapability(document)
	entries, err := r.entries()
	if err != nil {
		return sdk.Toolset{}, err
	}
	assignNames(entries)
	return r.toolset(entries), nil
}

func checkVersion(document *tree.Node) error {
	version := document.Get("openapi").Text()
	switch {
	case version == "3" || version == "3.0" || version == "3.1" || strings.HasPrefix(version, "3.0.") || strings.HasPrefix(version, "3.1."):
		return nil
	case document.Get("swagger") != nil:
		return errors.New(`the document is Swagger 2.0; convert it to OpenAPI 3 with "npx swagger2openapi swagger.json -o openapi.json", and use the result`)
	case version == "":
		return errors.New(`the document is not OpenAPI: it has no "openapi" version at its top level`)
	}
	return fmt.Errorf("the document is OpenAPI %.20s; export it as 3.0 or 3.1", version)
}

var methods = []string{"get", "head", "post", "put", "patch", "delete", "options", "trace"}

func (r *reader) entries() ([]*entry, error) {
	var entries []*entry
	for _, path := range r.document.Get("paths").Members() {
		if strings.HasPrefix(path.Key, "x-") {
			continue
		}
		item, err := r.document.Follow(path.Value)
		if err != nil {
			e := &entry{path: path.Key, err: err}
			if template, err := r.template(e); err == nil {
				r.paths.add(template)
			}
			entries = append(entries, e)
		}
		for _, member := range item.Members() {
			if slices.Contains(methods, strings.ToLower(member.Key)) {
				entries = append(entries, r.entry(path, item, member))
			}
		}
		if len(entries) > maxOperations {
			return nil, fmt.Errorf("the document has more than %d operations; publish one with only those that agents need", maxOperations)
		}
	}
	if len(entries) == 0 {
		return nil, errors.New(`the document has no operations under "paths"`)
	}
	return entries, nil
}

func (r *reader) entry(path tree.Member, item *tree.Node, member tree.Member) *entry {
	e := &entry{method: strings.ToUpper(member.Key), path: path.Key, item: item}
	var unresolved error
	e.operation, unresolved = r.document.Follow(member.Value)
	// A skipped operation still exists on the server, so its path can shadow another.
	if e.template, e.err = r.template(e); e.err == nil {
		r.paths.add(e.template)
		e.err = unresolved
	}
	// A stray declaration still shows that the author chooses which operations are tools.
	e.strayCapability = r.strayCapability(e, path.Value, member.Value)
	r.usesCapabilities = r.usesCapabilities || e.operation.Get(capabilityKey) != nil || e.strayCapability != nil
	return e
}

func (r *reader) toolset(entries []*entry) sdk.Toolset {
	candidates, bodies := 0, 0
	for _, e := range entries {
		if e.err == nil && (!r.usesCapabilities || e.operation.Get(capabilityKey) != nil) {
			candidates++
			if e.operation.Get("requestBody") != nil {
				bodies++
			}
		}
	}
	var toolset sdk.Toolset
	size := 0
	for _, e := range entries {
		var operation sdk.Operation
		err := e.err
		if err == nil && size > maxToolset {
			err = fmt.Errorf("the operations before it fill the limit of %d MiB for all tools", maxToolset>>20)
		}
		if err == nil {
			budget := schemaBudget / max(candidates, 1)
			if e.operation.Get("requestBody") != nil {
				budget = schemaBudget / max(bodies, 1)
			}
			operation, err = r.operation(e, budget)
		}
		if err != nil {
			toolset.Skipped = append(toolset.Skipped, sdk.Skipped{Name: e.name, Reason: tree.Shorten(err.Error(), maxReason)})
			continue
		}
		size += len(operation.Name) + len(operation.Description) + len(operation.Schema) + len(operation.Path) + len(operation.Binding)
		toolset.Operations = append(toolset.Operations, operation)
	}
	return toolset
}
