package admin

import (
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

type empty struct{}

type editedDraft struct {
	Text string `json:"text,omitempty"`
}

type queuedRun struct {
	RunID string `json:"run_id"`
}

// sessionAPI serves the agent's sessions and runs.
type sessionAPI struct {
	sessions *session.Store
	agent    *agent.Agent
}

func (api sessionAPI) routes() []httpRoute {
	read, write := needs(access.SessionsRead), needs(access.SessionsWrite)
	return []httpRoute{
		jsonRoute("GET /api/v1/sessions?chat&q&after&limit", read, "List chats' sessions and one's own web roots, the most recently active first",
			pagedBy("chat", api.sessions.List)),
		bodyRoute("POST /api/v1/sessions", write, "Open a web root",
			func(r *request, _ empty) (session.Session, error) { return api.sessions.OpenRoot(r.ctx, r.caller) }).withStatus(http.StatusCreated),
		jsonRoute("GET /api/v1/sessions/:id", read, "Read a session", withName(api.sessions.Get)),
		jsonRoute("GET /api/v1/sessions/:id/entries?after&limit", read, "Read a transcript, newest first", paged(withNameAndInput(api.sessions.Transcript))),
		jsonRoute("GET /api/v1/sessions/:id/runs?after&limit", read, "List a session's runs, newest first", paged(withNameAndInput(api.sessions.Runs))),
		bodyRoute("POST /api/v1/sessions/:id/messages", write, "Say something to the agent; Idempotency-Key is honoured", func(r *request, m agent.Question) (run queuedRun, err error) {
			m.IdempotencyKey = r.Get("Idempotency-Key")
			run.RunID, err = api.agent.Post(r.ctx, r.caller, r.param("id"), m)
			return run, err
		}).withStatus(http.StatusAccepted),

		jsonRoute("GET /api/v1/runs/:id", read, "Read a run", withName(api.sessions.ShownRun)),
		jsonRoute("POST /api/v1/runs/:id/cancel", write, "Stop a run, or drop a wake-up", func(r *request) (*session.Run, error) {
			if err := api.agent.Cancel(r.ctx, r.caller, r.param("id")); err != nil {
				return nil, err
			}
			return api.sessions.ShownRun(r.ctx, r.caller, r.param("id"))
		}),
		bodyRoute("POST /api/v1/runs/:id/draft", needs(access.MessagesWrite), "Send a run's draft, or a text in its place",
			func(r *request, d editedDraft) (messages.Receipt, error) {
				return api.agent.SendDraft(r.ctx, r.caller, r.param("id"), d.Text)
			}).withStatus(http.StatusAccepted),
		jsonRoute("DELETE /api/v1/runs/:id/draft", needs(access.MessagesWrite), "Discard a run's draft", deletion(api.agent.DiscardDraft)),
		jsonRoute("GET /api/v1/messages/:id/trace", needs(access.SessionsRead, access.MessagesRead), "Follow a received message through its run to the replies",
			withNumber(api.agent.Trace)),
	}
}
