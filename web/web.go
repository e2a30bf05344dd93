// Package web holds the panel's templates, styles and scripts, embedded in the binary.
//
// A page is templates/pages/NAME.html, which defines "main" inside the layout,
// with the module static/js/pages/NAME.js; admin/pages.go lists them. A template
// knows only who is signed in. Everything else is read and changed through the
// JSON API, so the panel can do nothing that a token could not.
//
// Start with static/js/api.js, which makes every API call. The scripts are served
// as they are written. tsc checks them against the types that types/generate.mjs
// derives from /openapi.json.
package web

import (
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Policy is the Content-Security-Policy of a page. With Trusted Types required
// and none allowed, the browser refuses to turn any string into markup or code.
const Policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'none'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

//go:embed templates static
var files embed.FS

// View is the data that a template is executed with.
type View struct {
	// Page names the template and the script.
	Page, Title, Version string
	// Caller is the zero value on a page that needs no sign-in, which has no menu.
	access.Caller
	Menu []Section
	// NoOperators says that the first operator has yet to be created, and OffersLink that a one-time link can do that.
	NoOperators, OffersLink bool
	// Problem says why a page cannot be shown.
	Problem string
}

// SortedPermissions returns the caller's permissions, in alphabetical order.
func (v View) SortedPermissions() []access.Permission {
	return slices.Sorted(slices.Values(v.Permissions))
}

// Section is a part of the menu.
type Section struct {
	Title string
	Links []Link
}

// Link is an entry of the menu.
type Link struct {
	Title, Path string
	Current     bool
}

var pages = parsePages()

func parsePages() map[string]*template.Template {
	shared := template.Must(template.New("").Funcs(template.FuncMap{"roles": func() []access.Role { return access.Roles }}).ParseFS(files, "templates/*.html"))
	names, _ := fs.Glob(files, "templates/pages/*.html") // The pattern is well formed.
	parsed := map[string]*template.Template{}
	for _, name := range names {
		parsed[strings.TrimSuffix(path.Base(name), ".html")] = template.Must(template.Must(shared.Clone()).ParseFS(files, name))
	}
	return parsed
}

// Render writes the page that the view names.
func Render(w io.Writer, view View) error {
	page, exists := pages[view.Page]
	if !exists {
		return fmt.Errorf("there is no template for the page %q", view.Page)
	}
	return page.ExecuteTemplate(w, "layout.html", view)
}

// Asset is a file under static/.
type Asset struct {
	Data            []byte
	MediaType, ETag string
}

// The operating system's table of media types can be wrong, and a browser refuses a module with the wrong type.
var mediaTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

// Static returns the asset with this path under static/.
func Static(name string) (asset Asset, exists bool) {
	data, err := files.ReadFile("static/" + name)
	mediaType, served := mediaTypes[path.Ext(name)]
	if err != nil || !served {
		return Asset{}, false
	}
	return Asset{Data: data, MediaType: mediaType, ETag: fmt.Sprintf(`"%.12x"`, sha256.Sum256(data))}, true
}
