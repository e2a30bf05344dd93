package business

import (
	"context"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// ToolsetState says how old a provider's operations are, and which changes to them wait for an operator.
type ToolsetState struct {
	Version int64 `json:"version"`
	// Revision is what an acceptance names.
	Revision  string    `json:"revision"`
	CheckedAt time.Time `json:"checked_at"`
	// A write waits for a new read if AgeSeconds is above MaxAgeSeconds. Stale means that the last read failed, or that one is overdue.
	AgeSeconds    int              `json:"age_seconds"`
	MaxAgeSeconds int              `json:"max_age_seconds"`
	Stale         bool             `json:"stale"`
	Held          []toolset.Change `json:"held"`
}

func stateOf(tools *supervisor.Toolset) ToolsetState {
	return ToolsetState{
		Version: tools.Version, Revision: tools.Revision, CheckedAt: tools.CheckedAt, Stale: tools.Stale,
		AgeSeconds: int(tools.Age.Seconds()), MaxAgeSeconds: int(supervisor.MaxWriteAge.Seconds()), Held: append([]toolset.Change{}, tools.Held...),
	}
}

// Toolset returns the state of a provider's operations, as a call would find it.
func (h *Hub) Toolset(ctx context.Context, by access.Caller, provider string) (ToolsetState, error) {
	tools, err := h.toolsFor(ctx, by, provider)
	if err != nil {
		return ToolsetState{}, err
	}
	return stateOf(tools), nil
}

// AcceptChanges lets the held changes of one revision apply, on every route that uses the provider.
func (h *Hub) AcceptChanges(ctx context.Context, by access.Caller, provider string, a toolset.Acceptance) (ToolsetState, error) {
	tools, err := h.toolsFor(ctx, by, provider)
	if err == nil {
		err = toolset.Store{DB: h.config.DB}.Accept(ctx, by, tools.Connection, a)
	}
	if err != nil {
		return ToolsetState{}, err
	}
	return h.Toolset(ctx, by, provider)
}

func (h *Hub) toolsFor(ctx context.Context, by access.Caller, provider string) (*supervisor.Toolset, error) {
	if err := by.Scope.Connections.Require(provider); err != nil {
		return nil, err
	}
	return h.config.Connections.Tools(ctx, provider, false)
}
