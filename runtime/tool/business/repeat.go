package business

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// sameCall says which entries of the journal a call without an id would repeat.
type sameCall struct {
	owner string
	// route is empty if the agent named none, and has no single one.
	route string
	// hashes has the request's hash with the route named and with it left out.
	hashes pq.ByteaArray
}

// planUnnamed plans a call without an id. An agent that got no answer sends the same call again, and the host cannot
// tell whether an answer arrived. So a write that has run, or may have, is joined and not sent again.
func (h *Hub) planUnnamed(ctx context.Context, auth authorization, refusal error, in Invocation, entry *journalEntry) (gate.Plan, error) {
	same := sameCall{owner: entry.Owner, route: in.Route}
	if same.route == "" {
		r, err := h.resolveRoute(ctx, auth, "")
		if err != nil && fault.Code(err) == "" {
			return gate.Plan{}, err
		}
		same.route = r.Key
	}
	same.hashes = pq.ByteaArray{requestHash(same.route, in), requestHash("", in)}
	earlier, err := h.findSame(ctx, h.config.DB, same)
	switch {
	case errors.Is(err, sql.ErrNoRows) && refusal != nil:
		return gate.Plan{}, refusal
	case errors.Is(err, sql.ErrNoRows):
		entry.ID, entry.unnamed = strings.ToLower(rand.Text()), &same
		return h.planOperation(ctx, auth, entry)
	case err != nil:
		return gate.Plan{}, err
	case earlier.State == AwaitingApproval:
		return h.planExisting(ctx, auth, refusal, earlier)
	}
	if err := h.requireLatest(ctx, earlier); err != nil {
		return gate.Plan{}, err
	}
	return gate.Plan{Reference: earlier.reference(), Do: func(ctx context.Context) (any, error) {
		result, err := h.replay(ctx, auth.Agent, earlier)
		result.Note = "Nothing was sent now: this is the outcome of the same call, made earlier. To make the write a second time on purpose, give a new invocation_id."
		return result, err
	}}, nil
}

// findSame returns the latest such call that awaits approval, or such a write that is running, is uncertain, or was
// executed in the last day. It returns sql.ErrNoRows if there is none.
func (h *Hub) findSame(ctx context.Context, q sqlx.QueryerContext, same sameCall) (*journalEntry, error) {
	return h.selectEntry(ctx, q, `
		WHERE owner = $1 AND request_hash = ANY($2) AND $3 IN ('', route)
			AND (state = 'awaiting_approval' OR writes AND (state IN ('running', 'reconciliation_required')
				OR state = 'executed' AND coalesce(ended_at, started_at) > now() - interval '24 hours'))
			AND EXISTS `+sameRouteSQL+`
			AND (provider = '' OR EXISTS (SELECT FROM connections c WHERE c.key = provider_key))
		ORDER BY seq DESC LIMIT 1`, same.owner, same.hashes, postgres.Text(same.route))
}

// requireFirst returns gate.ErrSuperseded if the same call has been journalled since it was planned.
// Its lock lasts until tx ends, so of those that arrive at once, on any replicas, only one passes.
func (h *Hub) requireFirst(ctx context.Context, tx *sqlx.Tx, same sameCall) error {
	if err := postgres.Lock(ctx, tx, "invocation", same.owner, same.hashes[1]); err != nil {
		return err
	}
	if _, err := h.findSame(ctx, tx, same); err != nil {
		return postgres.IfNoRows(err, nil)
	}
	return gate.ErrSuperseded
}

// requireLatest refuses to join an executed write if its owner has made another since. That one may have undone it,
// as in "close, reopen, close", and "executed" would then be a wrong answer.
func (h *Hub) requireLatest(ctx context.Context, earlier *journalEntry) error {
	var followed bool
	err := h.config.DB.GetContext(ctx, &followed, `
		SELECT EXISTS (
			SELECT FROM invocations earlier JOIN invocations later USING (owner, route)
			WHERE owner = $1 AND earlier.id = $2 AND earlier.state = 'executed' AND later.request_hash <> earlier.request_hash
				AND later.writes AND later.state IN ('running', 'executed', 'reconciliation_required')
				AND later.started_at > coalesce(earlier.ended_at, earlier.started_at))`, earlier.Owner, earlier.ID)
	if err == nil && followed {
		return fault.New(fault.Conflict, "repeated_write", "nothing was sent: the same write was already executed as %q, and other writes have followed it. "+
			"Resume that id to read its result, or give a new invocation_id to make the write again on purpose", earlier.ID).At("invocation_id")
	}
	return err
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
		_, err = h.checkRules(ctx, auth, entry)
	}
	if refusal, isFault := errors.AsType[*fault.Error](err); isFault {
		result.Withheld, result.Text = refusal.Code, fmt.Sprintf("The call's answer is withheld: %s.", refusal.Message)
		if result.State == ReconciliationRequired {
			result.Text += " " + uncertainWriteText
		}
		return result, nil
	}
	return result, err
}

var (
	errRouteDeleted   = fault.New(fault.Forbidden, "route_deleted", "the call's route was deleted")
	errProviderChange = fault.New(fault.Forbidden, "provider_changed", "the call's provider was deleted, or taken off the route")
)

// checkRules returns a fault unless the agent may call what a journal entry called: the same route and provider, and
// not others that have their names. It needs no answer from the provider, except for an entry that recorded no scope.
func (h *Hub) checkRules(ctx context.Context, auth authorization, entry *journalEntry) (catalog.Fingerprint, error) {
	var none catalog.Fingerprint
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
	}
	return provider, err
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
