package admin

import (
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// queryParameter is a parameter that a route declares.
type queryParameter struct {
	name string
	// A boolean parameter is "true" or "false", and has the value of byDefault when it is left out.
	boolean, byDefault bool
}

// parseQuery reads the declarations in a route's pattern. A boolean is written with its default: "after&activate=true".
func parseQuery(declarations string) (parameters []queryParameter) {
	for declaration := range strings.FieldsFuncSeq(declarations, func(r rune) bool { return r == '&' }) {
		name, byDefault, boolean := strings.Cut(declaration, "=")
		if boolean && !isBoolean(byDefault) {
			panic("the default of the query parameter " + name + " must be true or false")
		}
		parameters = append(parameters, queryParameter{name, boolean, byDefault == "true"})
	}
	return parameters
}

func isBoolean(text string) bool { return text == "true" || text == "false" }

func (rt httpRoute) parameter(name string) (queryParameter, bool) {
	at := slices.IndexFunc(rt.query, func(p queryParameter) bool { return p.name == name })
	if at < 0 {
		return queryParameter{}, false
	}
	return rt.query[at], true
}

// checkQuery refuses a query that a route of /admin/api would misread or ignore. To ignore
// "?dry_run=true" would be to do what the caller asked not to be done.
func (rt httpRoute) checkQuery(r *request) (err error) {
	if !strings.HasPrefix(rt.path, "/admin/api/") {
		return nil
	}
	var seen []string
	r.Request().URI().QueryArgs().VisitAll(func(key, value []byte) {
		if err != nil {
			return
		}
		name := validText(string(key))
		switch p, declared := rt.parameter(name); {
		case !declared:
			err = fault.Request(fault.Sprintf("%.64s", name), "there is no query parameter %.64q; this route takes %s", name, rt.queryNames())
		case slices.Contains(seen, name):
			err = fault.Request(name, "the query parameter %q is given more than once", name)
		case p.boolean && !isBoolean(string(value)):
			err = fault.Request(name, "the query parameter %q must be true or false", name)
		}
		seen = append(seen, name)
	})
	return err
}

func (rt httpRoute) queryNames() string {
	if len(rt.query) == 0 {
		return "none"
	}
	var names []string
	for _, p := range rt.query {
		names = append(names, strconv.Quote(p.name))
	}
	return strings.Join(names, ", ")
}

// boolQuery returns a boolean parameter that a route of /admin/api declares, or its default.
func (r *request) boolQuery(name string) bool {
	p, _ := r.route.parameter(name)
	if !p.boolean {
		panic("the route " + r.route.path + " declares no boolean query parameter " + name)
	}
	if text := r.Query(name); text != "" {
		return text == "true"
	}
	return p.byDefault
}
