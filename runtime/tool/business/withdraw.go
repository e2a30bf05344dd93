package business

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// The reasons for which an approval is withdrawn, besides the rules that refuse any call.
var (
	errUnbound = fault.New(fault.Forbidden, "approval_outdated",
		"it was asked of a version of the host that did not record the operation and its address; the agent must ask again")
	errTurnStopped      = fault.New(fault.Forbidden, "turn_stopped", "the turn that asked for it was stopped")
	errLoginEnded       = fault.New(fault.Forbidden, "login_ended", "the device was revoked, or its login has ended")
	errClientDeleted    = fault.New(fault.Forbidden, "client_deleted", "the client was deleted")
	errAuthorGone       = fault.New(fault.Forbidden, "author_not_allowed", "the person who asked can no longer use the agent in that chat")
	errPrincipalChanged = fault.New(fault.Forbidden, "principal_changed", "the person who asked now acts as another user of the business system")
	errProviderDisabled = fault.New(fault.Forbidden, "provider_changed", "the call's provider was disabled")
	errAddressChanged   = fault.New(fault.Forbidden, "address_changed", "the provider's address has changed")
	errAccountChanged   = fault.New(fault.Forbidden, "account_changed", "the provider's settings or secrets have changed, so the call might reach another account")
	errOperationChanged = fault.New(fault.Forbidden, "operation_changed", "the operation has changed, or is no longer offered")
)

// digest covers everything of an operation that decides what is sent, and the summary that its card shows.
func (op routeOperation) digest() []byte {
	summary, _, _ := strings.Cut(op.Description, "\n")
	covered := fmt.Appendf(nil, "%q%q%q%q%q%q%q%q%t",
		op.Name, summary, op.Method, op.Path, op.Scope, op.Schema, op.Binding, op.source.SubjectField, op.Writes)
	for _, step := range op.Requests {
		covered = fmt.Appendf(covered, "%q%q%t", step.Method, step.Path, step.ReadOnly)
	}
	digest := sha256.Sum256(covered)
	return digest[:]
}

func (entry *journalEntry) checkProvider(provider destination) error {
	if provider.Key != entry.ProviderKey {
		return errProviderChange
	} else if !bytes.Equal(provider.AddressDigest, entry.AddressDigest) {
		return errAddressChanged
	}
	return nil
}

func (entry *journalEntry) checkAccount(provider destination) error {
	if provider.Key != entry.ProviderKey || provider.SameAccountFrom() > entry.ProviderGeneration {
		return errAccountChanged
	}
	return nil
}

func (entry *journalEntry) checkOperation(op routeOperation) error {
	if !bytes.Equal(op.digest(), entry.OperationDigest) {
		return errOperationChanged
	}
	return nil
}

// review returns the authorization of the agent that made a waiting call, or a refusal if the call's approval must be
// withdrawn. Any other error means that it cannot tell now.
func (h *Hub) review(ctx context.Context, entry *journalEntry) (authorization, error) {
	auth, err := h.reviewRules(ctx, entry)
	if err == nil {
		err = h.reviewOperation(ctx, auth, entry)
	}
	return auth, err
}

// splitRefusal tells a refusal, which ends a waiting call for good, from any other error.
// If the call went on waiting, it could run much later, when the rule is relaxed and nobody expects it.
func splitRefusal(err error) (*fault.Error, error) {
	if refusal, isFault := errors.AsType[*fault.Error](err); isFault && refusal.Kind == fault.Forbidden {
		return refusal, nil
	}
	return nil, err
}

// reviewRules is the part of review that reads only the database. It returns the authorization of the agent that asked.
func (h *Hub) reviewRules(ctx context.Context, entry *journalEntry) (auth authorization, err error) {
	if entry.Provider == "" {
		return auth, errUnbound
	} else if entry.unreadable {
		return auth, errUnreadable
	}
	if auth, err = h.askerOf(ctx, entry); err != nil {
		return auth, err
	} else if auth.owner() != entry.Owner {
		return auth, errPrincipalChanged
	}
	_, err = h.checkRules(ctx, auth, entry)
	if err != nil {
		return auth, err
	}
	a, err := h.config.Approvals.Get(ctx, h.config.DB, entry.Approval)
	if fault.Code(err) != "" {
		return auth, nil // The gate takes an approval that was deleted for an expired one.
	} else if err != nil {
		return auth, err
	}
	return auth, approval.CheckApprover(ctx, h.config.DB, h.config.Sessions, a)
}

// askerOf returns the present authorization of the agent that made a call.
func (h *Hub) askerOf(ctx context.Context, entry *journalEntry) (auth authorization, err error) {
	if author := entry.TriedBy.V; author != nil {
		operator, err := h.config.Sessions.AsOperator(ctx, h.config.DB, *author)
		if err != nil {
			return auth, err
		}
		return h.operatorAuthorization(ctx, operator)
	}
	if entry.Run != "" {
		run, err := h.config.Sessions.Run(ctx, h.config.DB, entry.Run)
		rank := session.Stranger
		if err == nil {
			rank, err = h.config.Sessions.RunRank(ctx, h.config.DB, run)
		}
		if err != nil && fault.Code(err) == "" {
			return auth, err
		} else if rank == session.Stranger {
			return auth, errAuthorGone
		} else if run.Status == session.Cancelled {
			return auth, errTurnStopped
		}
		return h.runAuthorization(ctx, h.config.DB, run)
	}
	auth, err = h.authorizationOf(ctx, gate.Agent{AgentSession: entry.AgentSession, Conversation: entry.Conversation})
	if f, isFault := errors.AsType[*fault.Error](err); !isFault || f.Kind == fault.Forbidden {
		return auth, err
	}
	var clientExists bool
	if err := h.config.DB.GetContext(ctx, &clientExists, `SELECT EXISTS (SELECT FROM clients WHERE key = $1)`, entry.ClientKey); err != nil {
		return auth, err
	} else if !clientExists {
		return auth, errClientDeleted
	}
	return auth, errLoginEnded
}

// reviewOperation is the part of review that may wait for the provider. The address comes first, since a wrong one has no operations.
func (h *Hub) reviewOperation(ctx context.Context, auth authorization, entry *journalEntry) error {
	provider, err := h.provider(ctx, entry.Provider)
	if err := cmp.Or(err, entry.checkProvider(provider)); err != nil {
		return err
	}
	r, err := h.resolveRoute(ctx, auth, entry.Route)
	if err != nil {
		return err
	}
	// The route may have changed since its rules were reviewed. That is then the reason, and not the operation.
	if _, err := h.recordedOperation(ctx, auth, &r, entry); err != nil {
		return err
	}
	op, err := h.findOperation(ctx, auth, &r, entry.Tool)
	switch code := fault.Code(err); {
	case code == "tool_not_found" || code == "ambiguous_tool":
		return errOperationChanged
	case err != nil:
		return cmp.Or(entry.checkAccount(provider), err)
	case op.source.Provider != entry.Provider:
		return errProviderChange
	}
	return cmp.Or(entry.checkOperation(op), entry.checkAccount(provider))
}

// withdraw ends a waiting call and its approval together. With wake, a chat's agent that still waits for a decision is told.
func (h *Hub) withdraw(ctx context.Context, entry *journalEntry, reason *fault.Error, wake bool) (result Result, err error) {
	asker, err := h.callerOf(ctx, entry)
	if err != nil {
		return result, err
	}
	err = h.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		// An approval is deleted with its chat, and its call must end all the same.
		a, err := h.config.Approvals.Get(ctx, tx, entry.Approval)
		if err != nil && fault.Code(err) == "" {
			return err
		}
		// If the approval has ended already, that stays the call's reason.
		if ended, hasEnded := endings[a.Status]; hasEnded {
			result, err = h.finishIn(ctx, tx, entry, Denied, ended.reason, ended.text)
			return err
		}
		wake = wake && a.Status == approval.Pending && reason != errAuthorGone
		var withdrawn bool
		if reason == errTurnStopped {
			_, err = approval.Stop(ctx, tx, a.ID)
		} else {
			withdrawn, err = approval.Withdraw(ctx, tx, &a, access.Host, reason.Message)
		}
		if err != nil {
			return err
		}
		text := fmt.Sprintf("Nothing was sent, and the call's approval has ended: %s.", reason.Message)
		if result, err = h.finishIn(ctx, tx, entry, Denied, reason.Code, text); err != nil {
			return err
		}
		if err := entry.announce(ctx, tx); err != nil {
			return err
		}
		facts := audit.Detail{"invocation_id": entry.ID, "route": entry.Route, "user": entry.Subject}
		if err := audit.Refusal(ctx, tx, asker, gate.ActionRefuse, entry.Tool, reason, facts); err != nil || !withdrawn || !wake {
			return err
		}
		// A fault means that the session takes no more runs. The approval ends anyway.
		if err := approval.WakeSession(ctx, tx, h.config.Sessions, a); fault.Code(err) == "" {
			return err
		}
		return nil
	})
	return result, err
}

// callerOf returns who made a call, as the audit log names them. It is the host if the call's chat is gone.
func (h *Hub) callerOf(ctx context.Context, entry *journalEntry) (access.Caller, error) {
	if author := entry.TriedBy.V; author != nil {
		return author.Caller(session.Owner{}), nil
	} else if entry.Run == "" {
		return access.AgentSession(entry.AgentSession).OnDevice(entry.Subject, entry.Device), nil
	}
	run, err := h.config.Sessions.Run(ctx, h.config.DB, entry.Run)
	if fault.Code(err) != "" {
		return access.Host, nil
	} else if err != nil {
		return access.Caller{}, err
	}
	return run.Caller(), nil
}

// withdrawIfStale takes what a review returned. It ignores a call that has moved on meanwhile.
func (h *Hub) withdrawIfStale(ctx context.Context, entry *journalEntry, reviewed error) error {
	stale, err := splitRefusal(reviewed)
	if stale != nil {
		if _, err = h.withdraw(ctx, entry, stale, true); errors.Is(err, gate.ErrSuperseded) {
			return nil
		}
	}
	return err
}

// ReviewApproval withdraws a business call's approval if its card is no longer true. A provider that cannot be
// read does not hold up a decision, since the call is reviewed again before it runs.
func (h *Hub) ReviewApproval(ctx context.Context, approvalID string) error {
	entry, err := h.findWaiting(ctx, approvalID)
	if err != nil {
		return postgres.IfNoRows(err, nil)
	}
	_, err = h.review(ctx, entry)
	if err = h.withdrawIfStale(ctx, entry, err); fault.Code(err) != "" {
		return nil
	}
	return err
}

func (h *Hub) findWaiting(ctx context.Context, approvalID string) (*journalEntry, error) {
	return h.selectEntry(ctx, h.config.DB, `WHERE state = 'awaiting_approval' AND approval = $1`, approvalID)
}

// ReviewRules withdraws the approvals that a rule refuses now. A save calls it before it answers, since Run could
// miss a change that is undone at once. After a failure, which is logged, Run tries again.
func (h *Hub) ReviewRules(ctx context.Context) {
	postgres.LogUnexpected(ctx, h.config.Log.Error, "reviewing approvals", h.sweep(ctx, false))
}

// Run withdraws stale approvals until ctx ends. It looks after each change that could make one stale, and at
// every poll of the database. Each replica does so, and the first to find one withdraws it.
func (h *Hub) Run(ctx context.Context) {
	var sweeps sync.WaitGroup
	defer sweeps.Wait()
	// The rules have a loop of their own, so that a provider that hangs cannot delay them.
	for _, askProviders := range []bool{false, true} {
		sweeps.Go(func() {
			topics := []string{route.Topic, catalog.Topic, registry.Topic, toolset.Topic, operator.Topic}
			if !askProviders {
				topics = append(topics, session.RunTopic)
			}
			changed, cancel := h.config.DB.WatchAll(topics...)
			defer cancel()
			for {
				began := time.Now()
				postgres.LogUnexpected(ctx, h.config.Log.Error, "reviewing approvals", h.sweep(ctx, askProviders))
				// However many approvals are open or runs end, reviewing them takes little of the time.
				if !postgres.Sleep(ctx, min(100*time.Millisecond+4*time.Since(began), time.Minute)) || !changed.Wait(ctx) {
					return
				}
			}
		})
	}
}

// sweep reviews each call whose approval is open. One that cannot be reviewed does not stop the rest.
func (h *Hub) sweep(ctx context.Context, askProviders bool) error {
	var approvals []string
	if err := h.config.DB.SelectContext(ctx, &approvals, `
		SELECT approval FROM invocations WHERE state = 'awaiting_approval' AND `+currentStateSQL+` = 'awaiting_approval' ORDER BY seq`); err != nil {
		return err
	}
	var failure error
	unreadable := map[string]bool{}
	for _, id := range approvals {
		entry, err := h.findWaiting(ctx, id)
		if err != nil {
			failure = cmp.Or(failure, postgres.IfNoRows(err, nil))
			continue
		}
		auth, err := h.reviewRules(ctx, entry)
		if err == nil && askProviders && !unreadable[entry.Provider] {
			err = h.reviewOperation(ctx, auth, entry)
		}
		if err = h.withdrawIfStale(ctx, entry, err); fault.Code(err) != "" {
			unreadable[entry.Provider] = true
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	return failure
}
