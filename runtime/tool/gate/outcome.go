package gate

import (
	"cmp"
	"encoding/json"
	"errors"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// Answer is a call's result as JSON, and how the call ended. A call that fails has only the ending.
type Answer struct {
	Result json.RawMessage
	session.CallEnding
}

// unapprovedError is the fault of a call that got no approval. All have one code, and the outcome tells them apart.
type unapprovedError struct {
	error
	outcome session.CallOutcome
}

func (e unapprovedError) Unwrap() error { return e.error }

func unapproved(outcome session.CallOutcome, message string) error {
	return unapprovedError{fault.New(fault.Forbidden, "approval_denied", "%s", message), outcome}
}

// endingOf says how a call ended. began is true if its plan was run, and stopped if its run has ended meanwhile.
func (t Tool) endingOf(result any, err error, began, stopped bool) session.CallEnding {
	ending := session.CallEnding{CallOutcome: session.CallFailed}
	refusal, isFault := errors.AsType[*fault.Error](err)
	notApproved, _ := errors.AsType[unapprovedError](err)
	switch {
	case err == nil:
		if ending.CallOutcome = session.CallDone; t.Ending != nil {
			ending = t.Ending(result)
		}
	case stopped && began:
		ending.CallOutcome = session.CallCutShort
	case stopped:
		ending.CallOutcome = session.CallStopped
	case !isFault:
	case refusal.Code == "approval_outdated" || refusal.Code == approval.ApproverNotAllowed:
		ending.CallOutcome = session.CallOutcome(approval.Withdrawn)
	case refusal.Kind == fault.Forbidden:
		ending.CallOutcome = cmp.Or(notApproved.outcome, session.CallRefused)
	}
	ending.Tool = t.Name
	return ending
}
