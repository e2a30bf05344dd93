package business

import (
	"context"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// planReplay plans a call that sends nothing, and so is audited as no write.
func (h *Hub) planReplay(auth authorization, entry *journalEntry, note func(Result) string) gate.Plan {
	return gate.Plan{
		Name: entry.Tool, Action: gate.ActionReplay, Reference: entry.reference(false), Facts: auth.facts(entry.Route), ReadOnly: true,
		Do: func(ctx context.Context) (any, error) {
			result, err := h.replay(ctx, auth.Agent, entry)
			if note != nil {
				result.Note = note(result)
			}
			return result, err
		},
	}
}

// replay returns an earlier call's result, once it has one. The business system's answer is withheld unless
// the agent could make the call now.
func (h *Hub) replay(ctx context.Context, agent gate.Agent, entry *journalEntry) (Result, error) {
	result, err := h.awaitResult(ctx, entry)
	if err != nil || result.State == Denied {
		return result, err
	}
	// The authorization is read after the wait, which may have been long.
	auth, err := h.authorizationOf(ctx, agent)
	if err == nil {
		err = h.checkOffered(ctx, auth, entry)
	}
	if refusal, isFault := errors.AsType[*fault.Error](err); isFault {
		result.withhold(refusal)
		return result, nil
	}
	return result, err
}

var (
	errRouteDeleted   = fault.New(fault.Forbidden, "route_deleted", "the call's route was deleted")
	errProviderChange = fault.New(fault.Forbidden, "provider_changed", "the call's provider was deleted, or taken off the route")
)

var errUnread = fault.New(fault.Unavailable, errStale.Code, "the business system's rules have not been read since its settings changed; try again shortly")

// checkOffered is checkRules, and also holds the call to its operation as the stored toolset has it.
func (h *Hub) checkOffered(ctx context.Context, auth authorization, entry *journalEntry) error {
	recorded, err := h.checkRules(ctx, auth, entry)
	if err != nil {
		return err
	}
	switch tools, err := h.config.Connections.StoredTools(ctx, recorded.source.Provider); {
	case errors.Is(err, supervisor.ErrUnconfirmed):
		return errUnread
	case fault.Code(err) != "":
		return errProvider
	case err != nil:
		return err
	case tools.ByName[entry.Tool] == nil:
		return errWithheld
	default:
		if refusal := (routeOperation{tools.ByName[entry.Tool], recorded.providerTools}).refusal(auth.scopes); refusal != nil {
			return refusal
		}
		return nil
	}
}

// checkRules returns a fault unless the agent may call what a journal entry called: the same route and provider, and
// not others that have their names. It needs no answer from the provider, except for an entry that recorded no scope.
func (h *Hub) checkRules(ctx context.Context, auth authorization, entry *journalEntry) (routeOperation, error) {
	var none routeOperation
	r, err := h.resolveRoute(ctx, auth, entry.Route)
	switch {
	case err != nil && fault.Code(err) == "":
		return none, err
	case r.ID == 0 || r.ID > entry.RouteID:
		return none, errRouteDeleted
	case err != nil:
		return none, err
	case !r.ToolsOn():
		return none, errToolsOff
	}
	op, err := h.recordedOperation(ctx, auth, &r, entry)
	if err != nil {
		return none, err
	}
	found, err := catalog.Fingerprints(ctx, h.config.DB, []string{op.source.Provider})
	provider, err := postgres.First(found, err, errProviderChange)
	if err == nil && provider.Key > entry.ProviderKey {
		err = errProviderChange
	} else if err == nil && !provider.Enabled {
		err = errProviderDisabled
	}
	return op, err
}

// recordedOperation is findOperation for the operation as the journal recorded it.
func (h *Hub) recordedOperation(ctx context.Context, auth authorization, r *route.Route, entry *journalEntry) (routeOperation, error) {
	if entry.Provider == "" {
		return h.findOperation(ctx, auth, r, entry.Tool)
	}
	for _, source := range r.Sources() {
		if source.Provider != entry.Provider {
			continue
		}
		op := routeOperation{&abi.Operation{Name: entry.Tool, Scope: entry.Scope, Writes: entry.Writes}, &providerTools{route: r, source: &source}}
		if refusal := op.refusal(auth.scopes); refusal != nil {
			return op, refusal
		}
		return op, nil
	}
	return routeOperation{}, errProviderChange
}

// HasResults reports whether a business system has answered a run's principal in the run's session.
func (h *Hub) HasResults(ctx context.Context, q sqlx.QueryerContext, run *session.Run) (found bool, err error) {
	auth, err := h.runAuthorization(ctx, q, run)
	if err == nil {
		err = sqlx.GetContext(ctx, q, &found, `
			SELECT EXISTS (SELECT FROM invocations WHERE owner = $1 AND state NOT IN ('awaiting_approval', 'denied'))`, auth.owner())
	}
	return found, err
}
