package abi

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// MaxSteps is the most requests that an operation may declare.
const MaxSteps = 16

// Steps returns the requests that an operation declares, in either form, with their methods in upper case.
func (o Operation) Steps() []Step {
	steps := slices.Clone(o.Requests)
	if len(steps) == 0 {
		steps = []Step{{Method: o.Method, Path: o.Path, ReadOnly: o.ReadOnly}}
	}
	for i := range steps {
		steps[i].Method = strings.ToUpper(cmp.Or(steps[i].Method, "GET"))
	}
	return steps
}

// Writes reports whether a request of [Operation.Steps] is a write by its method: anything but GET or HEAD is,
// unless it is marked as only reading.
func (s Step) Writes() bool {
	return s.Method != "GET" && s.Method != "HEAD" && !s.ReadOnly //nolint:usestdlibvars // Guests must not link net/http.
}

// String returns the method and the path, and says if the request is marked as only reading.
func (s Step) String() string {
	if s.ReadOnly {
		return s.Method + " " + s.Path + " (only reads)"
	}
	return s.Method + " " + s.Path
}

// Normalized returns the operation as the host takes it: it writes if it says so, or if any of its requests does.
func (o Operation) Normalized() Operation {
	o.Writes = o.Writes || slices.ContainsFunc(o.Steps(), Step.Writes)
	return o
}

// Normalized returns the toolset as the host takes it. Each operation is normalized, or is skipped if its requests are
// declared wrongly.
func (t Toolset) Normalized() Toolset {
	normal := Toolset{Skipped: slices.Clone(t.Skipped)}
	for _, o := range t.Operations {
		if reason := o.requestsProblem(); reason != "" {
			normal.Skipped = append(normal.Skipped, Skipped{Name: o.Name, Reason: reason})
		} else {
			normal.Operations = append(normal.Operations, o.Normalized())
		}
	}
	return normal
}

func (o Operation) requestsProblem() string {
	switch {
	case len(o.Requests) > 0 && (o.Method != "" || o.Path != "" || o.ReadOnly):
		return `it has "requests" beside "method", "path" or "read_only"; list every request in "requests"`
	case len(o.Requests) > MaxSteps:
		return "it declares more than " + strconv.Itoa(MaxSteps) + " requests"
	case slices.ContainsFunc(o.Requests, func(s Step) bool { return s.Method == "" || !strings.HasPrefix(s.Path, "/") }):
		return `each of its "requests" needs a method, and a path that starts with "/"`
	}
	return ""
}
