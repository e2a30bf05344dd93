package wire

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/openapi/internal/tree"
)

// MethodOverride is the field by which Rails, Laravel and others let a request name another method.
const MethodOverride = "_method"

// form writes a query or a form body.
type form struct {
	pairs []string
	// size counts the pairs' bytes. Each item of a list repeats its key, so a form can be far larger than its arguments.
	size int
	// owners maps each key, and its serverName, to the parameter that it belongs to.
	owners map[string]string
}

func newForm(reserved []string) *form {
	f := &form{owners: map[string]string{MethodOverride: ""}}
	for _, name := range reserved {
		f.owners[serverName(name)] = ""
	}
	return f
}

var underscores = strings.NewReplacer(".", "_", " ", "_")

// serverName returns the variable that a key sets on the most lenient server. PHP reads "a.b[c]" as part of "a_b",
// and the qs library reads "[a]" as "a".
func serverName(key string) string {
	key = strings.TrimLeft(key, " []")
	if end := strings.IndexAny(key, "[]\x00"); end >= 0 {
		key = key[:end]
	}
	return underscores.Replace(strings.ToLower(key))
}

func (f *form) declare(name string) {
	for _, key := range []string{serverName(name), strings.ToLower(name)} {
		if _, taken := f.owners[key]; !taken {
			f.owners[key] = name
		}
	}
}

const maxForm = 4 << 20

func (f *form) add(key, encoded string) {
	if f.size <= maxForm {
		pair := escape(key) + "=" + encoded
		f.pairs, f.size = append(f.pairs, pair), f.size+len(pair)+1
	}
}

func (f *form) encode() (string, error) {
	if f.size > maxForm {
		return "", fmt.Errorf("the arguments take more than %d MiB as a form or query", maxForm>>20)
	}
	return strings.Join(f.pairs, "&"), nil
}

func (f *form) write(p Parameter, value *tree.Node) error {
	switch {
	case p.Style == DeepObject:
		return f.deep(p, p.Name, value)
	case p.Explode && p.Style != JSON && !value.Scalar():
		return f.exploded(p, value)
	}
	separator := ","
	switch p.Style {
	case SpaceDelimited:
		separator = " "
	case PipeDelimited:
		separator = "|"
	}
	text, err := p.join(value, separator, separator, escape)
	f.add(p.Name, text)
	return err
}

func (f *form) exploded(p Parameter, value *tree.Node) error {
	entries, err := p.entries(value)
	for _, entry := range entries {
		key := p.Name
		if value.Kind() == tree.Object {
			key = entry.Key
			if owner, taken := f.owners[serverName(key)]; taken && owner != p.Name || serverName(key) == "" {
				return p.refuse("cannot have the key %.80q, which would be read as another parameter", key)
			}
			f.owners[serverName(key)] = p.Name
		}
		f.add(key, escape(entry.Value.Text()))
	}
	return err
}

// deep writes a[b]=1. OpenAPI defines only that level. Deeper levels follow the common convention a[b][c]=1 and
// a[b][0]=1.
func (f *form) deep(p Parameter, key string, value *tree.Node) error {
	if owner, taken := f.owners[strings.ToLower(key)]; taken && owner != p.Name && key != p.Name {
		return p.refuse("cannot set %.80q, which is another parameter", key)
	}
	if value.Scalar() {
		f.add(key, escape(value.Text()))
		return nil
	}
	if len(value.Members())+len(value.Items()) == 0 {
		return p.refuse("cannot hold null, or an empty list or object")
	}
	// The key of each nested value repeats this key, so a long one would make the form very large.
	if len(key) > maxDeepKey {
		return p.refuse("has nested keys of more than %d bytes together", maxDeepKey)
	}
	for i, item := range value.Items() {
		if err := f.deep(p, key+"["+strconv.Itoa(i)+"]", item.Value); err != nil {
			return err
		}
	}
	for _, member := range value.Members() {
		if member.Key == "" || strings.ContainsAny(member.Key, "[]") {
			return p.refuse("cannot have the key %.80q, which is empty or holds a bracket", member.Key)
		}
		if err := f.deep(p, key+"["+member.Key+"]", member.Value); err != nil {
			return err
		}
	}
	return nil
}

const maxDeepKey = 512

func (b *Binding) query(values *tree.Node) (string, error) {
	f := newForm(b.Reserved)
	for _, p := range b.Parameters {
		if p.In == "query" {
			f.declare(p.Name)
		}
	}
	for _, p := range b.Parameters {
		if value := values.Get(p.Name); p.In == "query" && !p.absent(value) {
			if err := f.write(p, value); err != nil {
				return "", err
			}
		}
	}
	return f.encode()
}

func (b *Binding) body(body *tree.Node) ([]byte, error) {
	isForm := b.MediaType == FormType
	for _, member := range body.Members() {
		if member.Key == MethodOverride || isForm && serverName(member.Key) == MethodOverride {
			return nil, errors.New(`the body cannot have a field "_method", by which servers choose another operation`)
		}
	}
	if !isForm {
		return body.AppendJSON(nil), nil
	}
	if body.Kind() != tree.Object {
		return nil, errors.New("the body is a form, so it must be an object")
	}
	f := newForm(nil)
	for _, member := range body.Members() {
		f.declare(member.Key)
	}
	for _, member := range body.Members() {
		if err := b.field(f, member.Key, member.Value); err != nil {
			return nil, err
		}
	}
	encoded, err := f.encode()
	return []byte(encoded), err
}

func (b *Binding) field(f *form, name string, value *tree.Node) error {
	p := Parameter{Name: name, Style: Form, Explode: true}
	styled := slices.IndexFunc(b.Fields, func(p Parameter) bool { return p.Name == name })
	if styled >= 0 {
		p = b.Fields[styled]
	}
	p.In = "body"
	switch items := value.Items(); {
	case p.absent(value):
		return p.refuse("is null, which a form cannot carry; leave it out")
	case len(name) > maxDeepKey:
		return p.refuse("has a name of more than %d bytes", maxDeepKey)
	// With no style, OpenAPI sends an object as JSON, and a list item by item.
	case styled < 0 && value.Kind() == tree.Object:
		p.Style = JSON
	case styled < 0 && len(items) > 0 && items[0].Value.Kind() == tree.Object:
		for _, item := range items {
			f.add(name, escape(string(item.Value.AppendJSON(nil))))
		}
		return nil
	}
	return f.write(p, value)
}
