package business

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/route"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Call is a journal entry as an operator sees it.
type Call struct {
	// Entry is unique in the journal. ID is unique only among one agent's calls.
	Entry        int64  `db:"seq" json:"entry,string"`
	ID           string `db:"id" json:"invocation_id"`
	Client       string `db:"client" json:"client_app_id"`
	AgentSession string `db:"agent_session" json:"agent_session"`
	Device       string `db:"device" json:"device_label"`
	Run          string `db:"run" json:"run_id"`
	// Session and ConversationName are set for a call in a chat that the caller may open. A web root has no name.
	Session          string    `db:"session" json:"session_id"`
	ConversationName string    `db:"conversation_name" json:"conversation_name"`
	Subject          string    `db:"subject" json:"subject"`
	Route            string    `db:"route" json:"route"`
	Tool             string    `db:"tool" json:"tool"`
	Writes           bool      `db:"writes" json:"writes"`
	State            State     `db:"state" json:"state"`
	Outcome          Outcome   `db:"outcome" json:"outcome"`
	Reason           string    `db:"reason" json:"reason"`
	Approval         string    `db:"approval" json:"approval_id"`
	CreatedAt        time.Time `db:"created_at" json:"created_at"`
	// These are true if the client or route of the call is gone. Another may have its name.
	ClientDeleted bool `db:"client_deleted" json:"client_deleted"`
	RouteDeleted  bool `db:"route_deleted" json:"route_deleted"`
	// TriedBy is the operator who made the call by hand, or is empty.
	TriedBy string `db:"tried_by" json:"tried_by"`
	// Requests have left the host, or may have. Their paths are only for those who may see the call's arguments.
	Requests []driver.SentRequest `db:"-" json:"requests"`
	// Evidence is set only for an uncertain write.
	Evidence *Evidence `db:"-" json:"evidence,omitempty"`
}

// Calls is a page of the journal, newest first.
type Calls struct {
	Calls []Call `json:"calls"`
	Next  string `json:"next"`
	// Uncertain counts all the uncertain writes in the caller's scope, whatever the page or the filter.
	Uncertain int64 `json:"uncertain"`
}

// CallFilter selects calls. An empty field matches all.
type CallFilter struct {
	Client  string
	Outcome Outcome
	Run     string
	Entry   int64
}

// callRow is a Call with what decides whether a caller sees its evidence.
type callRow struct {
	Call
	Owner string `db:"owner"`
	// Text is what a page shows of the call, without its conversation's name and its sealed parts.
	Text string `db:"text"`
	// Person is whose turn made the call. Operator is who authorized the local agent that did, on the host's own page.
	Person   session.Person `db:"person"`
	Operator string         `db:"operator"`
	// TriedByKey tells TriedBy from a later operator of that name.
	TriedByKey     int64                               `db:"tried_by_key"`
	StoredRequests postgres.JSON[[]driver.SentRequest] `db:"requests"`
	SealedPaths    []byte                              `db:"paths"`
}

// Calls lists the calls on routes in the caller's scope.
func (h *Hub) Calls(ctx context.Context, by access.Caller, filter CallFilter, request page.Request) (list Calls, err error) {
	if known := slices.Compact(slices.Sorted(maps.Values(outcomes))); filter.Outcome != "" && !slices.Contains(known, filter.Outcome) {
		return list, fault.Request("outcome", `"outcome" must be one of %s`, known)
	}
	before, err := request.Descending()
	if err != nil {
		return list, err
	}
	secrets, err := h.config.Catalog.Guard(ctx)
	if err != nil {
		return list, err
	}
	// The database cannot search what is sealed, so it returns every uncertain write, and those are searched here.
	for more := true; more && len(list.Calls) <= request.Limit; {
		rows, err := h.selectCalls(ctx, by, filter, request, before)
		if err != nil {
			return list, err
		}
		for _, row := range rows {
			// A search must not reveal a secret that is masked in the name.
			before, row.ConversationName = row.Entry, secrets.RedactString(row.ConversationName)
			shown := row.Text + " " + row.ConversationName
			if row.State == ReconciliationRequired {
				if row.Evidence, err = h.evidenceOf(ctx, by, row, secrets); err != nil {
					return list, err
				}
				shown += " " + row.Evidence.text()
			}
			if request.WordsIn(shown) {
				row.Requests = h.requestsOf(row, row.mayFollow(by) || row.Evidence != nil && row.maySettle(by), secrets)
				list.Calls = append(list.Calls, row.Call)
			}
		}
		more = len(rows) > request.Limit
	}
	list.Calls, list.Next = page.Cut(request, list.Calls, func(c Call) int64 { return c.Entry })
	list.Uncertain, err = h.CountUncertain(ctx, by)
	return list, err
}

// maxRunCalls is how many calls of one run CallsOfRun returns.
const maxRunCalls = 200

// CallsOfRun lists a run's latest calls, or none to a caller who may not read the journal.
func (h *Hub) CallsOfRun(ctx context.Context, by access.Caller, run string) ([]Call, error) {
	if !by.Can(access.ClientsRead) {
		return []Call{}, nil
	}
	list, err := h.Calls(ctx, by, CallFilter{Run: run}, page.Request{Limit: maxRunCalls})
	return list.Calls, err
}

// selectCalls returns up to a page and one of the calls that match the search or are uncertain.
func (h *Hub) selectCalls(ctx context.Context, by access.Caller, filter CallFilter, request page.Request, before int64) (rows []callRow, err error) {
	narrowed := "true"
	if filter.Outcome == OutcomeUncertain {
		narrowed = uncertainSQL // This has indexes.
	}
	err = h.config.DB.SelectContext(ctx, &rows, `
		WITH calls AS (
			SELECT seq, owner, id, client, agent_session AS login, device, coalesce(run, '') AS run, subject, route, tool, writes, approval, created_at,
				requests, paths, coalesce(tried_by ->> 'operator', '') AS tried_by, coalesce((tried_by ->> 'operator_key')::bigint, 0) AS tried_by_key,
				`+currentStateSQL+` AS state, `+currentReasonSQL+` AS reason,
				client <> '' AND NOT EXISTS (SELECT FROM clients WHERE app_id = client AND key = coalesce(client_key, key)) AS client_deleted,
				NOT EXISTS `+sameRouteSQL+` AS route_deleted
			FROM invocations WHERE seq < $1 AND `+narrowed+` AND `+access.InScopeSQL(sameRouteSQL, 5)+`
				AND ($11 = '' OR run = $11) AND ($12::bigint = 0 OR seq = $12)
				AND ($2 = '' OR client = $2 AND NOT EXISTS (SELECT FROM clients WHERE app_id = $2 AND key <> client_key))
		), shown AS (
			SELECT calls.*, coalesce($6::jsonb ->> (state || ' ' || reason), $6::jsonb ->> state) AS outcome,
				coalesce(turn.session, '') AS session, coalesce(turn.person, '') AS person, coalesce(turn.name, '') AS conversation_name
			FROM calls LEFT JOIN LATERAL (
				SELECT r.session, r.person, `+messages.ConversationNameSQL("chat")+` AS name
				FROM runs r JOIN sessions s ON s.id = r.session JOIN chats chat ON chat.id = s.chat
				WHERE $8 AND r.id = calls.run AND `+session.ChatVisibleSQL("chat.id", 9)+` LIMIT 1
			) turn ON true
		)
		SELECT seq, owner, id, client, coalesce(login::text, '') AS agent_session, device, run, subject, route, tool, writes, approval, created_at,
			state, reason, client_deleted, route_deleted, outcome, session, person, conversation_name, text, requests, paths, tried_by, tried_by_key,
			coalesce((SELECT operator FROM agent_sessions a WHERE a.id = login), '') AS operator
		FROM shown, LATERAL (
			SELECT concat_ws(' ', tool, CASE WHEN writes THEN 'Write on' ELSE 'Read on' END, route, id, state, outcome, reason, replace(reason, '_', ' '),
				subject, device, coalesce(nullif(client, ''), 'Tried by ' || nullif(tried_by, ''), 'Chat agent')) AS text
		) search
		WHERE $7 IN ('', outcome) AND (text || ' ' || conversation_name ~ ALL($4) OR state = 'reconciliation_required') ORDER BY seq DESC LIMIT $3`,
		before, filter.Client, request.Limit+1, pq.StringArray(request.WordPatterns()), by.Scope.Routes, postgres.AsJSON(outcomes), filter.Outcome,
		by.Can(access.SessionsRead), by.OperatorName(), by.Scope.Connections, filter.Run, filter.Entry)
	return rows, err
}

// Usage counts the calls of an agent session, and of those that it replaced, that are still in the journal. A write counts only if it was sent.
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
func (h *Hub) Devices(ctx context.Context, by access.Caller, client string, request page.Request) (Devices, error) {
	sessions, next, err := h.config.Routes.Sessions(ctx, by, client, request)
	if err != nil {
		return Devices{}, err
	}
	list, ids, indexes := Devices{Devices: []Device{}, Next: next}, []int64{}, map[int64]int{}
	for i, session := range sessions {
		list.Devices, ids, indexes[session.ID] = append(list.Devices, Device{AgentSession: session}), append(ids, session.ID), i
	}
	var usages []Usage
	err = h.config.DB.SelectContext(ctx, &usages, `
		SELECT coalesce(replaced_by, login.id) AS agent_session, count(*) AS calls, count(*) FILTER (WHERE writes AND `+sentSQL+`) AS writes,
			max(i.created_at) AS last_call_at
		FROM agent_sessions login JOIN invocations i ON i.agent_session = login.id WHERE login.id = ANY($1) OR replaced_by = ANY($1) GROUP BY 1`, pq.Array(ids))
	for _, usage := range usages {
		list.Devices[indexes[usage.Session]].Usage = usage
	}
	return list, err
}
