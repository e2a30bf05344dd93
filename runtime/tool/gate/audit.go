package gate

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// The actions under which the audit log files a call.
const (
	ActionCall   = "tool.call"
	ActionReplay = "tool.replay" // it only read an earlier call's result
	ActionRefuse = "tool.refuse"
)

// describedError is a tool's error with what the audit log should say if it is a refusal.
type describedError struct {
	error
	operation string
	facts     audit.Detail
}

func (e describedError) Unwrap() error { return e.error }

// About returns err, which may be nil. If it is a refusal, its audit record names the operation and has the facts.
func About(err error, operation string, facts audit.Detail) error {
	if err == nil {
		return nil
	}
	return describedError{err, operation, facts}
}

// auditRefusal records a call's error if it is a refusal.
func (g *Gate) auditRefusal(ctx context.Context, agent Agent, tool string, cause error) {
	described, _ := errors.AsType[describedError](cause)
	if err := audit.Refusal(ctx, g.config.DB, agent.Caller(), ActionRefuse, cmp.Or(described.operation, tool), cause, described.facts); err != nil {
		g.config.Log.Warn("could not record a refused tool call", "error", err)
	}
}

// maxAudited is how much of the arguments the audit log keeps, in bytes.
const maxAudited = 2000

// auditedArguments returns what the audit log keeps of a call's arguments. The log is not encrypted, and every admin
// reads it. So it keeps text only of a control or of what a tool picks for it, and never of a call in a web root.
func (g *Gate) auditedArguments(ctx context.Context, agent Agent, plan Plan) (any, error) {
	kept := plan.Audited
	if kept == nil && plan.Approval != nil && plan.Approval.Kind == approval.Control {
		kept = plan.Shown
	}
	switch {
	case plan.Reference != nil:
		return plan.Reference, nil
	case kept == nil || agent.Run != nil && !agent.Run.OnPlatform():
		return switchesOf(plan.Shown), nil
	}
	secrets, err := g.config.Catalog.Guard(ctx)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(kept)
	if err != nil {
		return nil, err
	}
	masked, err := approval.Card{Arguments: encoded}.Masked(secrets)
	if size := len(masked.Arguments); size > maxAudited {
		return fmt.Sprintf("%.*s… (%d bytes)", maxAudited, masked.Arguments, size), err
	}
	return masked.Arguments, err
}

// switchesOf returns the arguments that are true or false. They tell what a control did, and hold nobody's data.
func switchesOf(arguments any) map[string]any {
	switches := map[string]any{}
	// Arguments that are not an object have no switches.
	encoded, _ := json.Marshal(arguments)
	_ = json.Unmarshal(encoded, &switches)
	maps.DeleteFunc(switches, func(_ string, value any) bool { return value != true && value != false })
	return switches
}
