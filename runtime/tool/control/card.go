package control

import (
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

// card returns what a control's card says about its change. A plan function sets it as the plan's Approval, and
// plannedBy completes it. The gate compares the words again after the approval, so before must change when its subject does.
func card(before, after string) *gate.ApprovalRequest {
	return &gate.ApprovalRequest{Notes: []string{"Before: " + before, "After: " + after}}
}

// errOutdated is for a change that comes between the gate's comparison and the commit.
var errOutdated = fault.New(fault.Conflict, "approval_outdated", "what this call would change has itself changed since the approval; ask again")

// setting is one change to a chat.
type setting struct {
	// describe says in a sentence how the setting stands.
	describe func(session.Chat) string
	set      func(*session.Chat)
	// check, if set, can refuse the changed chat inside the transaction that saves it.
	check  func(context.Context, *sqlx.Tx, session.Chat) error
	report chatReport
}

// planSetting returns a plan that changes the run's chat, with a card that shows the setting before and after.
func (c *Controls) planSetting(ctx context.Context, run *session.Run, s setting) (gate.Plan, error) {
	chat, err := session.GetChat(ctx, c.config.DB, run.ChatID)
	if err != nil {
		return gate.Plan{}, err
	}
	before := s.describe(chat)
	s.set(&chat)
	after := s.describe(chat)
	plan := planChange(run, func(locked *session.Chat) error {
		was := s.describe(*locked)
		if s.set(locked); was != before || s.describe(*locked) != after {
			return errOutdated
		}
		return nil
	}, s.report)
	plan.Approval = card(before, after)
	if commit := plan.Commit; s.check != nil {
		plan.Commit = func(ctx context.Context, tx *sqlx.Tx) error {
			if err := commit(ctx, tx); err != nil {
				return err
			}
			return s.check(ctx, tx, chat)
		}
	}
	return plan, nil
}
