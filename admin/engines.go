package admin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/bulkhead-host/bulkhead/runtime/agent"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

type claimRequest struct {
	// Wait is in seconds.
	Wait float64 `json:"wait,omitempty"`
}

type toolResult struct {
	Result json.RawMessage `json:"result"`
}

type runStatus struct {
	RunID  string         `json:"run_id"`
	Status session.Status `json:"status"`
}

// engineAPI lets an outside engine claim and answer runs.
type engineAPI struct {
	agent       *agent.Agent
	connections *supervisor.Supervisor
}

func (api engineAPI) routes() []httpRoute {
	return []httpRoute{
		// An engine reads every transcript, and acts with each author's authority.
		bodyRoute("POST /api/v1/runs/claim", needs(access.SystemWrite), "Claim the next run for an outside engine; 204 if none is due", api.claim),
		jsonRoute("POST /api/v1/runs/:id/heartbeat", runToken, "Renew a claim",
			func(r *request) (runStatus, error) { return runStatus{r.agent.Run.ID, r.agent.Run.Status}, nil }),
		jsonRoute("POST /api/v1/runs/:id/tools/:name", runToken, "Call a tool, and wait out its approval", func(r *request) (out toolResult, err error) {
			arguments, err := r.body(maxJSON)
			if err != nil {
				return out, err
			}
			ctx, stop := r.untilHangUp(true)
			defer stop()
			out.Result, err = api.agent.CallTool(ctx, r.agent.Run, r.param("name"), arguments)
			return out, err
		}).withBody(json.RawMessage{}),
		rawRoute("GET /api/v1/runs/:id/attachments/:index", runToken, "Download a file of the messages that the run answers",
			func(r *request) error {
				files, index := api.agent.Attachments(r.ctx, r.agent.Run), r.intParam("index")
				if index < 0 || index >= int64(len(files)) {
					return fault.NoSuch("attachment")
				}
				return sendAttachment(r, api.connections, r.agent.Caller(), files[index].Message, files[index].Index)
			}),
		bodyRoute("POST /api/v1/runs/:id/finish", runToken, "End a run with its answer",
			func(r *request, f agent.Finish) (runStatus, error) {
				return runStatus{r.agent.Run.ID, f.Status}, api.agent.Finish(r.ctx, r.agent.Run, f)
			}),
	}
}

func (api engineAPI) claim(r *request, c claimRequest) (agent.Claim, error) {
	wait, cancel, err := r.longPoll(c.Wait)
	if err != nil {
		return agent.Claim{}, err
	}
	defer cancel()
	// Stop waiting if the engine hangs up, or it would claim a run and never answer it.
	connected, stop := r.untilHangUp(c.Wait > 0)
	defer stop()
	defer context.AfterFunc(connected, cancel)()
	claim, err := api.agent.Claim(r.ctx, wait)
	if errors.Is(err, agent.ErrNoRun) {
		r.Status(http.StatusNoContent)
		return claim, nil
	}
	return claim, err
}
