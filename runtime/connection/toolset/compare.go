// Package toolset stores the operations that each connection offers, and decides which changes to them may apply.
//
// A connector can offer something else at any time: its document changes, or its module. A change that tightens a
// rule applies by itself. One that widens waits for an operator, and the stricter rule holds until then. compare.go
// says what widens, rules.go applies that, and store.go keeps the result for every replica.
package toolset

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
)

// Kind is what changed in an operation.
type Kind string

// The kinds of change.
const (
	Added       Kind = "added"
	Removed     Kind = "removed"
	Approval    Kind = "approval"
	Writes      Kind = "writes"
	Scope       Kind = "scope"
	Request     Kind = "request"
	Arguments   Kind = "arguments"
	Description Kind = "description"
)

// Change is one difference in one operation.
type Change struct {
	Operation string `json:"operation"`
	Kind      Kind   `json:"kind"`
	// Widens means that an agent could do something that it could not do before.
	Widens bool `json:"widens"`
	// Detail says what it was and what it is, for an operator.
	Detail string `json:"detail"`
}

// Compare lists the differences between two lists of normalized operations.
func Compare(before, after []abi.Operation) (changes []Change) {
	old, now := byName(before), byName(after)
	for _, operation := range after {
		if was := old[operation.Name]; was != nil {
			changes = append(changes, compareOperation(*was, operation)...)
		} else {
			changes = append(changes, addition(operation))
		}
	}
	for _, operation := range before {
		if now[operation.Name] == nil {
			changes = append(changes, Change{operation.Name, Removed, false, "It is not offered."})
		}
	}
	return changes
}

// addition widens if it is a read, which any route with its scope would offer. A route has to name a write.
func addition(operation abi.Operation) Change {
	kind := "read"
	if operation.Writes {
		kind = "write"
	}
	return Change{operation.Name, Added, !operation.Writes, fmt.Sprintf("It is a new %s, %s, in the scope %q.", kind, Requests(operation), operation.Scope)}
}

func compareOperation(was, is abi.Operation) (changes []Change) {
	add := func(kind Kind, widens bool, format string, args ...any) {
		changes = append(changes, Change{is.Name, kind, widens, fmt.Sprintf(format, args...)})
	}
	if was.Approval && !is.Approval {
		add(Approval, true, "It needed approval, and the system has dropped that.")
	} else if is.Approval && !was.Approval {
		add(Approval, false, "It needs approval.")
	}
	if was.Writes && !is.Writes {
		add(Writes, true, "It was a write, and the system calls it a read.")
	} else if is.Writes && !was.Writes {
		add(Writes, false, "It was a read, and is a write.")
	}
	if was.Scope != is.Scope {
		add(Scope, true, "Its scope was %q, and is %q.", was.Scope, is.Scope)
	}
	if !sameRequests(was, is) {
		add(Request, true, "It was %s, and is %s.", Requests(was), Requests(is))
	}
	if places := schemacheck.Widens(was.Schema, is.Schema); len(places) > 0 {
		add(Arguments, true, "It may accept more arguments: %s.", strings.Join(places, "; "))
	} else if was.Schema != is.Schema {
		add(Arguments, false, "Its schema changed, and accepts nothing new.")
	}
	if was.Description != is.Description {
		add(Description, false, "Its description changed.")
	}
	return changes
}

// sameRequests ignores the read-only mark of an operation's only request, since Writes says all that it does.
func sameRequests(was, is abi.Operation) bool {
	before, after := was.Steps(), is.Steps()
	if len(before) == 1 && len(after) == 1 {
		before[0].ReadOnly = after[0].ReadOnly
	}
	return slices.Equal(before, after)
}

// Requests lists an operation's requests in one line, for a person.
func Requests(operation abi.Operation) string {
	var names []string
	for _, step := range operation.Steps() {
		// Of a single request, it is the operation that is called a read or a write.
		step.ReadOnly = step.ReadOnly && len(operation.Requests) > 1
		names = append(names, step.String())
	}
	return strings.Join(names, " + ")
}

func byName(operations []abi.Operation) map[string]*abi.Operation {
	named := make(map[string]*abi.Operation, len(operations))
	for i, operation := range operations {
		named[operation.Name] = &operations[i]
	}
	return named
}
