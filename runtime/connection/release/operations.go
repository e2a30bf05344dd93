package release

import (
	"context"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Operations lists what a version offers as tools, where that can be known without a connection.
type Operations struct {
	List []Operation `json:"operations,omitempty"`
	// Unknown says why it cannot.
	Unknown string `json:"operations_unknown,omitempty"`
}

// Operation is an operation's rules.
type Operation struct {
	Name     string `json:"name"`
	Scope    string `json:"scope"`
	Writes   bool   `json:"writes"`
	Approval bool   `json:"approval"`
	// Requests has the method and the path of each request that it declares.
	Requests string `json:"requests"`
}

// Summarize lists the operations of an offer.
func Summarize(offer registry.Offer) Operations {
	summary := Operations{Unknown: offer.Unknown}
	for _, o := range offer.Operations {
		summary.List = append(summary.List, Operation{Name: o.Name, Scope: o.Scope, Writes: o.Writes, Approval: o.Approval, Requests: toolset.Requests(o)})
	}
	return summary
}

// acceptOperations lets through the held changes that the operator was shown in the review, and has accepted by the release.
// It returns the connections on which any stay held.
func (r *Releases) acceptOperations(ctx context.Context, by access.Caller, p plan) (held []string) {
	store := toolset.Store{DB: r.config.DB}
	for _, move := range p.moves {
		// The check has read the operations of the connections that it covers. Another is only read if there is something to accept.
		if p.Manifest.Tools == nil || len(p.wider) == 0 && move.Expected != catalog.MustWork {
			continue
		} else if head, err := store.Head(ctx, move.Key); err != nil || head.Revision == "" {
			continue
		}
		tools, err := r.config.Connections.Tools(ctx, move.ID, false)
		if err != nil || tools.Connection != move.Fingerprint {
			continue
		}
		var shown []string
		for _, change := range tools.Held {
			unseen := func(other toolset.Change) bool {
				return other.Operation == change.Operation && !slices.Contains(p.wider, other)
			}
			if by.Can(access.ConnectionsWrite) && !slices.ContainsFunc(tools.Held, unseen) {
				shown = append(shown, change.Operation)
			}
		}
		if len(shown) > 0 {
			if err = store.Accept(ctx, by, tools.Connection, toolset.Acceptance{Revision: tools.Revision, Operations: shown}); err != nil {
				r.config.Log.Warn("the changed operations of a release stay held", "connection", move.ID, "error", err)
			}
		}
		if err != nil || len(shown) < len(tools.Held) {
			held = append(held, move.ID)
		}
	}
	return held
}
