package business

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// sameCall says which entries of the journal a call without an id would repeat.
type sameCall struct {
	owner string
	// route is empty if the agent named none, and has no single one.
	route string
	// hashes has the hashes of the request's values and of its text, each with the route left out and with it named.
	hashes pq.ByteaArray
	// address, if set, leaves out the writes that were executed at any other.
	address []byte
}

// planUnnamed plans a call without an id. An agent that got no answer sends the same call again, and the host cannot
// tell whether an answer arrived. So a write that has run, or may have, is joined and not sent again.
func (h *Hub) planUnnamed(ctx context.Context, auth authorization, refusal error, entry *journalEntry, values []byte) (gate.Plan, error) {
	same := sameCall{owner: entry.Owner, route: entry.Route}
	if same.route == "" {
		r, err := h.resolveRoute(ctx, auth, "")
		if err != nil && fault.Code(err) == "" {
			return gate.Plan{}, err
		}
		same.route = r.Key
	}
	for _, arguments := range [][]byte{values, entry.content} {
		same.hashes = append(same.hashes, requestHash("", entry.Tool, arguments), requestHash(same.route, entry.Tool, arguments))
	}
	earlier, err := h.findSame(ctx, h.config.DB, same)
	var now destination
	if err == nil && refusal == nil && earlier.State != AwaitingApproval && earlier.Provider != "" {
		if now, err = h.presentDestination(ctx, auth, earlier); err == nil {
			same.address = now.AddressDigest
			earlier, err = h.findSame(ctx, h.config.DB, same)
		}
	}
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
	if err := cmp.Or(earlier.requireDestination(now), h.requireLatest(ctx, earlier)); err != nil {
		return gate.Plan{}, err
	}
	return h.planReplay(auth, earlier, repeatNote), nil
}

// repeatNote tells an agent that its call without an id was taken for a retry.
func repeatNote(earlier Result) string {
	if earlier.State == ReconciliationRequired {
		return "Nothing was sent now: the same call was made earlier, and may have taken effect. " + checkFirstText
	}
	return "Nothing was sent now: this is the outcome of the same call, made earlier. To make the write a second time on purpose, give a new invocation_id."
}

const checkFirstText = "Do not repeat it. Ask the person to check in the business system, and to have an operator reconcile it."

// presentDestination returns where an earlier call would go now. It is empty if the call can go nowhere.
func (h *Hub) presentDestination(ctx context.Context, auth authorization, earlier *journalEntry) (destination, error) {
	provider := earlier.Provider
	r, err := h.resolveRoute(ctx, auth, earlier.Route)
	if err == nil && !slices.ContainsFunc(r.Sources(), func(s route.Source) bool { return s.Provider == provider }) {
		var op routeOperation
		if op, err = h.findOperation(ctx, auth, &r, earlier.Tool); err == nil {
			provider = op.source.Provider
		}
	}
	var now destination
	if err == nil {
		now, err = h.provider(ctx, provider)
	}
	if fault.Code(err) != "" {
		return destination{}, nil
	}
	return now, err
}

// requireDestination refuses to join a write whose outcome may not be that of the system that a call reaches now.
func (entry *journalEntry) requireDestination(now destination) error {
	switch {
	case now.Key == 0 || entry.Provider == "":
		return nil
	case !bytes.Equal(now.AddressDigest, entry.AddressDigest):
		return fault.New(fault.Conflict, "unreconciled_write", "nothing was sent: the same write went to the provider's earlier address as %q, "+
			"and its outcome is not known. %s", entry.ID, checkFirstText)
	case entry.State == Executed && entry.checkAccount(now) != nil:
		return fault.New(fault.Conflict, "repeated_write", "nothing was sent: the same write was already executed as %q, but the provider's settings or secrets "+
			"have changed since, so that may have been in another account. Check whether it is still needed, and if so give a new invocation_id", entry.ID).At("invocation_id")
	}
	return nil
}

// findSame returns the latest such call that awaits approval, or such a write that is running, is uncertain, or was
// executed in the last day. It returns sql.ErrNoRows if there is none.
func (h *Hub) findSame(ctx context.Context, q sqlx.QueryerContext, same sameCall) (*journalEntry, error) {
	return h.selectEntry(ctx, q, `
		WHERE owner = $1 AND coalesce(value_hash, request_hash) = ANY($2) AND $3 IN ('', route)
			AND (state = 'awaiting_approval' OR writes AND (state IN ('running', 'reconciliation_required')
				OR state = 'executed' AND coalesce(ended_at, started_at) > now() - interval '24 hours'))
			AND NOT coalesce(state = 'executed' AND $4::bytea <> '' AND address_digest <> $4, false)
			AND EXISTS `+sameRouteSQL+`
			AND (provider = '' OR EXISTS (SELECT FROM connections c WHERE c.key = provider_key))
		ORDER BY seq DESC LIMIT 1`, same.owner, same.hashes, postgres.Text(same.route), same.address)
}

// requireFirst returns gate.ErrSuperseded if the same call has been journalled since it was planned.
// Its lock lasts until tx ends, so of those that arrive at once, on any replicas, only one passes.
func (h *Hub) requireFirst(ctx context.Context, tx *sqlx.Tx, same sameCall) error {
	if err := postgres.Lock(ctx, tx, "invocation", same.owner, same.hashes[0]); err != nil {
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
				AND coalesce(later.value_hash <> earlier.value_hash, true)
				AND later.writes AND later.state IN ('running', 'executed', 'reconciliation_required')
				AND later.started_at > coalesce(earlier.ended_at, earlier.started_at))`, earlier.Owner, earlier.ID)
	if err == nil && followed {
		return fault.New(fault.Conflict, "repeated_write", "nothing was sent: the same write was already executed as %q, and other writes have followed it. "+
			"Resume that id to read its result, or give a new invocation_id to make the write again on purpose", earlier.ID).At("invocation_id")
	}
	return err
}
