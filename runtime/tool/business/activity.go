package business

import (
	"context"
	"time"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

// currentState is SQL for the state that a call's next repeat would find, though its row may not say so yet.
const currentState = `CASE
	WHEN ` + cutOff + ` THEN CASE WHEN writes THEN 'reconciliation_required' ELSE 'failed' END
	WHEN state = 'awaiting_approval' AND NOT EXISTS (
		SELECT FROM approvals a WHERE a.id = approval AND a.status IN ('pending', 'approved') AND a.expires_at > now()) THEN 'denied'
	ELSE state END`

// Call is a line of the journal, without arguments or answer.
type Call struct {
	// Entry is unique, where ID is so only among one caller's calls.
	Entry        int64     `db:"seq" json:"entry,string"`
	ID           string    `db:"id" json:"invocation_id"`
	Client       string    `db:"client" json:"client_app_id"`
	AgentSession string    `db:"agent_session" json:"agent_session"`
	Run          string    `db:"run" json:"run_id"`
	Subject      string    `db:"subject" json:"subject"`
	Route        string    `db:"route" json:"route"`
	Tool         string    `db:"tool" json:"tool"`
	Writes       bool      `db:"writes" json:"writes"`
	State        State     `db:"state" json:"state"`
	Reason       string    `db:"reason" json:"reason"`
	CreatedAt    time.Time `db:"created_at" json:"created_at"`
}

// Calls is a page of the journal, newest first.
type Calls struct {
	Calls []Call `json:"calls"`
	Next  string `json:"next"`
}

// Calls lists the calls of one client, or of everyone.
func (h *Hub) Calls(ctx context.Context, by access.Caller, client string, r page.Request) (list Calls, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	err = h.config.DB.SelectContext(ctx, &list.Calls, `
		SELECT * FROM (
			SELECT seq, id, client, coalesce(agent_session::text, '') AS agent_session, coalesce(run, '') AS run, subject, route, tool, writes, reason, created_at,
				`+currentState+` AS state
			FROM invocations WHERE seq < $1 AND $2 IN ('', client) AND `+access.InScopeSQL("route", 5)+`
		) calls WHERE concat_ws(' ', id, subject, route, tool, state) ILIKE $4 ORDER BY seq DESC LIMIT $3`,
		before, client, r.Limit+1, r.Pattern(), by.Scope.Routes)
	list.Calls, list.Next = page.Cut(r, list.Calls, func(c Call) int64 { return c.Entry })
	return list, err
}

// Usage counts the calls that the journal still holds.
type Usage struct {
	Session    int64      `db:"agent_session" json:"-"`
	Calls      int64      `db:"calls" json:"calls"`
	Writes     int64      `db:"writes" json:"writes"`
	LastCallAt *time.Time `db:"last_call_at" json:"last_call_at"`
}

// Device is an agent session with its usage.
type Device struct {
	route.AgentSession
	Usage Usage `json:"usage"`
}

// Devices is a page of agent sessions, newest first.
type Devices struct {
	Devices []Device `json:"agent_sessions"`
	Next    string   `json:"next"`
}

// Devices lists the agent sessions of one client, or of all.
func (h *Hub) Devices(ctx context.Context, client string, r page.Request) (Devices, error) {
	sessions, next, err := h.config.Routes.Sessions(ctx, client, r)
	if err != nil {
		return Devices{}, err
	}
	list, ids, places := Devices{Devices: []Device{}, Next: next}, []int64{}, map[int64]int{}
	for i, session := range sessions {
		list.Devices, ids, places[session.ID] = append(list.Devices, Device{AgentSession: session}), append(ids, session.ID), i
	}
	var usages []Usage
	err = h.config.DB.SelectContext(ctx, &usages, `
		SELECT agent_session, count(*) AS calls, count(*) FILTER (WHERE writes) AS writes, max(created_at) AS last_call_at
		FROM invocations WHERE agent_session = ANY($1) GROUP BY agent_session`, pq.Array(ids))
	for _, usage := range usages {
		list.Devices[places[usage.Session]].Usage = usage
	}
	return list, err
}
