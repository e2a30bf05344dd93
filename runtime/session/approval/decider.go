package approval

import (
	"bytes"
	"context"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Decider is who decided an approval, in enough detail to tell later whether they still could.
type Decider struct {
	Person         session.Author `json:"person"`
	PasswordDigest []byte         `json:"password_digest,omitempty"`
}

// ApproverNotAllowed is the code of the faults of CheckApprover.
const ApproverNotAllowed = "approver_not_allowed"

var (
	errApproverUnknown  = fault.New(fault.Forbidden, ApproverNotAllowed, "it was approved on a version of the host that did not record the approver's account")
	errApproverRank     = fault.New(fault.Forbidden, ApproverNotAllowed, "the person who approved it can no longer approve this call")
	errApproverPassword = fault.New(fault.Forbidden, ApproverNotAllowed, "the password or admin token of whoever approved it has been replaced since")
)

// CheckApprover returns a fault if an unused approval was given by someone who could not give it now.
func CheckApprover(ctx context.Context, q sqlx.QueryerContext, sessions *session.Store, a Approval) error {
	person := a.Decider.V.Person
	switch {
	case a.Status != Approved || a.Used:
		return nil
	case person.Operator == "" && person.SenderID == "":
		return errApproverUnknown
	case person.Operator != "":
		// Operators need a rank only for a control.
		if err := checkOperator(ctx, q, sessions, a.Decider.V); err != nil || a.Kind == Tool {
			return err
		}
	}
	chat, err := session.GetChat(ctx, q, a.ChatID)
	if err != nil {
		return err
	}
	if rank, err := sessions.RankOf(ctx, q, chat, person); err != nil {
		return err
	} else if !rank.AtLeast(a.Authority) {
		return errApproverRank
	} else if a.Kind == Control {
		return nil
	}
	connection, err := chat.Channel(ctx, q)
	if err == nil && !connection.ChatApprovals {
		return errApproverRank
	}
	return err
}

func checkOperator(ctx context.Context, q sqlx.QueryerContext, sessions *session.Store, decider Decider) error {
	// The digest is read first, so that an operator who is deleted meanwhile is not said to have changed the password.
	digest, err := sessions.PasswordDigest(ctx, q, decider.Person)
	if err != nil {
		return err
	}
	if operator, err := sessions.AsOperator(ctx, q, decider.Person); err != nil {
		return err
	} else if !operator.Can(access.ApprovalsWrite) {
		return errApproverRank
	} else if !bytes.Equal(digest, decider.PasswordDigest) {
		return errApproverPassword
	}
	return nil
}
