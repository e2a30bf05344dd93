package toolset

import (
	"context"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/schemacheck"
)

// maxRetired is the most bytes that are kept of operations that are not offered at present.
const maxRetired = 16 << 20

// content is what is stored of a toolset.
type content struct {
	// Offered is the connector's last answer, without the operations that vet refused.
	Offered abi.Toolset `json:"offered"`
	// Accepted has the rules that an operator accepted, tightened by every change since. An operation
	// stays here when it is not offered, so that it cannot come back with looser rules.
	Accepted []abi.Operation `json:"accepted"`
	// Held are the changes from Accepted to Offered that widen.
	Held []Change `json:"held"`
	// Forgot is set if Accepted had to drop operations. A new write then waits too, since it may be one of them.
	Forgot bool `json:"forgot"`
}

// vet moves each operation whose rules the host could not apply to the skipped ones. It trusts the schemas of known.
func vet(ctx context.Context, offered abi.Toolset, known []abi.Operation) (abi.Toolset, error) {
	uses, verdicts := map[string]int{}, map[string]error{}
	for _, operation := range offered.Operations {
		uses[operation.Name]++
	}
	for _, operation := range known {
		verdicts[operation.Schema] = nil
	}
	vetted := abi.Toolset{Skipped: slices.Clone(offered.Skipped)}
	for _, operation := range offered.Operations {
		if err := ctx.Err(); err != nil {
			return vetted, err
		}
		problem, judged := verdicts[operation.Schema]
		if !judged {
			_, problem = schemacheck.Parse(operation.Schema)
			verdicts[operation.Schema] = problem
		}
		switch {
		case uses[operation.Name] > 1:
			vetted.Skipped = append(vetted.Skipped, abi.Skipped{Name: operation.Name, Reason: "another operation has the same name"})
		case problem != nil:
			vetted.Skipped = append(vetted.Skipped, abi.Skipped{Name: operation.Name, Reason: "its schema " + problem.Error()})
		default:
			vetted.Operations = append(vetted.Operations, operation)
		}
	}
	return vetted, nil
}

// offer takes in a connector's answer. It accepts all that does not widen, and holds the rest.
func (c *content) offer(offered abi.Toolset) {
	old, now := byName(c.Accepted), byName(offered.Operations)
	var accepted []abi.Operation
	retired := 0
	for _, operation := range c.Accepted {
		if now[operation.Name] != nil {
			continue
		}
		if retired += len(operation.Name) + len(operation.Scope) + len(Requests(operation)) + len(operation.Schema); retired <= maxRetired {
			accepted = append(accepted, operation)
		}
	}
	c.Offered, c.Held, c.Forgot = offered, nil, c.Forgot || retired > maxRetired
	for _, operation := range offered.Operations {
		was := old[operation.Name]
		if change := addition(operation); was == nil && (change.Widens || c.Forgot) {
			change.Widens = true
			c.Held = append(c.Held, change)
		} else if was == nil {
			accepted = append(accepted, rulesOf(operation))
		} else {
			held := slices.DeleteFunc(compareOperation(*was, operation), func(change Change) bool { return !change.Widens })
			accepted, c.Held = append(accepted, revert(rulesOf(operation), *was, held)), append(c.Held, held...)
		}
	}
	c.Accepted = accepted
}

// rulesOf leaves out the parts of an operation that are no rule.
func rulesOf(operation abi.Operation) abi.Operation {
	operation.Description, operation.Binding = "", nil
	return operation
}

// revert undoes changes to an operation.
func revert(operation, was abi.Operation, changes []Change) abi.Operation {
	for _, change := range changes {
		switch change.Kind {
		case Approval:
			operation.Approval = was.Approval
		case Writes:
			operation.Writes = was.Writes
		case Scope:
			operation.Scope = was.Scope
		case Request:
			operation.Method, operation.Path, operation.ReadOnly, operation.Requests = was.Method, was.Path, was.ReadOnly, was.Requests
		case Arguments:
			operation.Schema = was.Schema
		}
	}
	return operation
}

// accept takes the named operations as they are offered, or all if names is nil. It returns the changes that this lets through.
func (c *content) accept(names []string) (accepted []Change) {
	chosen := map[string]bool{}
	for _, name := range names {
		chosen[name] = true
	}
	offered := byName(c.Offered.Operations)
	taken := func(name string) bool { return offered[name] != nil && (names == nil || chosen[name]) }
	c.Accepted = slices.DeleteFunc(c.Accepted, func(operation abi.Operation) bool { return taken(operation.Name) })
	for _, operation := range c.Offered.Operations {
		if taken(operation.Name) {
			c.Accepted = append(c.Accepted, rulesOf(operation))
		}
	}
	accepted = slices.DeleteFunc(slices.Clone(c.Held), func(change Change) bool { return !taken(change.Operation) })
	c.Held = slices.DeleteFunc(c.Held, func(change Change) bool { return taken(change.Operation) })
	return accepted
}

// Set is one version of a connection's operations, with the stricter rule in place of each held change.
// It is immutable, so callers may cache what they derive from it under its Revision.
type Set struct {
	abi.Toolset
	Version  int64
	Revision string
	ByName   map[string]*abi.Operation
	// Withheld gives the reason for each of Skipped, by name.
	Withheld map[string]string
	// Held are the changes that wait for an operator.
	Held []Change
	// AcceptedSchemas has the earlier schema of each operation whose new one is held. Arguments must fit both.
	AcceptedSchemas map[string]string
}

func (c *content) set(version int64, revision string) *Set {
	s := &Set{Version: version, Revision: revision, Held: c.Held, Withheld: map[string]string{}, AcceptedSchemas: map[string]string{}}
	s.Skipped = slices.Clone(c.Offered.Skipped)
	accepted := byName(c.Accepted)
	for _, operation := range c.Offered.Operations {
		// Of two scopes or two requests neither is the stricter, so the operation is withheld.
		rules := accepted[operation.Name]
		if rules == nil || rules.Scope != operation.Scope || !sameRequests(*rules, operation) {
			s.Skipped = append(s.Skipped, abi.Skipped{Name: operation.Name, Reason: "it is new or has changed, and an operator has not accepted that yet"})
			continue
		}
		if rules.Schema != operation.Schema {
			s.AcceptedSchemas[operation.Name] = rules.Schema
		}
		operation.Approval, operation.Writes = rules.Approval, rules.Writes
		// What is stored may be from a host that took an unmarked POST for a read. The next reading settles it: if the
		// connector marks the request by then, it is the read that was accepted, and otherwise a write from then on.
		s.Operations = append(s.Operations, operation.Normalized())
	}
	for _, skipped := range s.Skipped {
		s.Withheld[skipped.Name] = skipped.Reason
	}
	s.ByName = byName(s.Operations)
	return s
}
