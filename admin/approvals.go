package admin

import (
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

type decision struct {
	Allow bool `json:"allow"`
}

// approvalAPI lists approvals, and takes people's decisions about them.
type approvalAPI struct {
	gate      *gate.Gate
	approvals *approval.Store
}

func (api approvalAPI) routes() []httpRoute {
	read, decide := needs(access.SessionsRead), needs(access.ApprovalsWrite)
	return []httpRoute{
		jsonRoute("GET /api/v1/approvals?status&session&q&after&limit", read,
			"List approvals, newest first, with secrets masked. A status is pending, approved, denied, expired, stopped or withdrawn; decided means all but pending", paged(api.list)),
		jsonRoute("GET /api/v1/approvals/:id", read, "Read an approval", withName(api.approvals.Shown)),
		bodyRoute("POST /api/v1/approvals/:id", decide, "Decide an approval", func(r *request, d decision) (approval.Approval, error) {
			return api.gate.Decide(r.ctx, r.caller, r.param("id"), d.Allow)
		}),
		jsonRoute("POST /api/v1/approvals/:id/withdraw", decide, "Take an approval back, unless its call has run", withName(api.gate.TakeBack)),
	}
}

var approvalFilters = []approval.Status{"", approval.Pending, approval.Approved, approval.Denied, approval.Expired, approval.Stopped, approval.Withdrawn, approval.Decided}

func (api approvalAPI) list(r *request, p page.Request) (approval.List, error) {
	status := approval.Status(r.query("status"))
	if !slices.Contains(approvalFilters, status) {
		return approval.List{}, fault.Request("status", `"status" must be pending, approved, denied, expired, stopped, withdrawn or decided`)
	}
	return api.approvals.List(r.ctx, r.caller, approval.Filter{Status: status, SessionID: r.query("session")}, p)
}
