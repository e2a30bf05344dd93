package admin

import (
	"context"
	"net/http"
	"slices"
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

type empty struct{}

type said struct {
	Text string `json:"text"`
}

type editedDraft struct {
	Text string `json:"text,omitempty"`
}

type queuedRun struct {
	RunID string `json:"run_id"`
}

type decision struct {
	Allow bool `json:"allow"`
}

func (s *Server) sessionRoutes() []httpRoute {
	h, read, write := s.host, can(access.SessionsRead), can(access.SessionsWrite)
	return []httpRoute{
		reply("GET /api/v1/sessions?chat&q&after&limit", read, "List chats' sessions and one's own web roots, the most recently active first",
			paged(func(r *request, p page.Request) (session.List, error) {
				return h.Sessions.List(r.ctx, r.caller, r.query("chat"), p)
			})),
		exchange("POST /api/v1/sessions", write, "Open a web root",
			func(r *request, _ empty) (session.Session, error) { return h.Sessions.OpenRoot(r.ctx, r.caller) }).answering(http.StatusCreated),
		reply("GET /api/v1/sessions/:id", read, "Read a session", (*request).session),
		reply("GET /api/v1/sessions/:id/entries?after&limit", read, "Read a transcript, newest first", inSession(h.Sessions.Transcript)),
		reply("GET /api/v1/sessions/:id/runs?after&limit", read, "List a session's runs, newest first", inSession(h.Sessions.Runs)),
		exchange("POST /api/v1/sessions/:id/messages", write, "Say something to the agent", func(r *request, m said) (run queuedRun, err error) {
			run.RunID, err = h.Agent.Post(r.ctx, r.caller, r.param("id"), m.Text)
			return run, err
		}).answering(http.StatusAccepted),
		raw("GET /api/v1/sessions/:id/events", read, "Server-sent entry, run, text and approval events of one session", s.sessionEvents),
		raw("GET /api/v1/events", read, `The same for every session that the caller may see, with "change" events that name what to read again`, s.sessionEvents),

		reply("GET /api/v1/runs/:id", read, "Read a run", (*request).visibleRun),
		reply("POST /api/v1/runs/:id/cancel", write, "Stop a run, or drop a wake-up", func(r *request) (*session.Run, error) {
			if err := h.Agent.Cancel(r.ctx, r.caller, r.param("id")); err != nil {
				return nil, err
			}
			return r.visibleRun()
		}),
		exchange("POST /api/v1/runs/:id/draft", can(access.MessagesWrite), "Send a run's draft, or a text in its place",
			func(r *request, d editedDraft) (messages.Receipt, error) {
				return h.Agent.SendDraft(r.ctx, r.caller, r.param("id"), d.Text)
			}).answering(http.StatusAccepted),
		reply("DELETE /api/v1/runs/:id/draft", can(access.MessagesWrite), "Discard a run's draft",
			func(r *request) (done, error) { return done{}, h.Agent.DiscardDraft(r.ctx, r.caller, r.param("id")) }),
		reply("GET /api/v1/messages/:id/trace", read, "Follow a received message through its run to the replies", func(r *request) (agent.Trace, error) {
			if err := r.caller.Require(access.MessagesRead); err != nil {
				return agent.Trace{}, err
			}
			return h.Agent.Trace(r.ctx, r.caller, r.number("id"))
		}),

		reply("GET /api/v1/approvals?status&session&q&after&limit", read, "List approvals, newest first, with secrets masked. A status is pending, approved, denied or expired; decided means all but pending", paged(s.listApprovals)),
		exchange("POST /api/v1/approvals/:id", can(access.ApprovalsWrite), "Decide an approval",
			func(r *request, d decision) (approval.Approval, error) {
				return h.Gate.Decide(r.ctx, r.caller, r.param("id"), d.Allow)
			}),
	}
}

func (r *request) session() (session.Session, error) {
	return r.server.host.Sessions.Get(r.ctx, r.caller, r.param("id"))
}

func (r *request) visibleRun() (*session.Run, error) {
	return r.server.host.Sessions.VisibleRun(r.ctx, r.caller, r.param("id"))
}

// inSession adapts a list within a session that the caller may see.
func inSession[Out any](list func(context.Context, string, page.Request) (Out, error)) func(*request) (Out, error) {
	return paged(func(r *request, p page.Request) (out Out, err error) {
		session, err := r.session()
		if err != nil {
			return out, err
		}
		return list(r.ctx, session.ID, p)
	})
}

func (s *Server) listApprovals(r *request, p page.Request) (approval.List, error) {
	status := approval.Status(r.query("status"))
	if !slices.Contains([]approval.Status{"", approval.Pending, approval.Approved, approval.Denied, approval.Expired, approval.Decided}, status) {
		return approval.List{}, fault.Request("status", `"status" must be pending, approved, denied, expired or decided`)
	}
	return s.host.Approvals.List(r.ctx, r.caller, approval.Filter{Status: status, SessionID: r.query("session")}, p)
}

// sessionEvents counts as someone to ask before its headers leave.
func (s *Server) sessionEvents(r *request) error {
	caller, session := r.caller, r.param("id")
	feed, err := s.host.Agent.Watch(r.ctx, caller, session)
	if err != nil {
		return err
	}
	return r.stream(func(ctx context.Context, e *events) {
		ctx, cancel := context.WithCancel(ctx)
		var following sync.WaitGroup
		defer following.Wait()
		defer cancel()
		defer feed.Close()
		if session == "" {
			following.Go(func() { s.followChanges(ctx, caller, e) })
		}
		feed.Run(ctx, func(event string, data any) error { return e.send(event, "", data) })
	})
}
