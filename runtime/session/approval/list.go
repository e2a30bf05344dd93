package approval

import (
	"context"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// List is a page of approvals, newest first.
type List struct {
	Approvals []Approval `json:"approvals"`
	Next      string     `json:"next"`
}

// Decided, in a Filter, matches every status but Pending.
const Decided Status = "decided"

// Filter selects approvals. An empty field matches all.
type Filter struct {
	Status    Status
	SessionID string
}

// List returns a page of the approvals that the caller may see.
func (s *Store) List(ctx context.Context, by access.Caller, f Filter, r page.Request) (list List, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	// Cards are sealed, so a search reads them, a batch at a time, until the page is full.
	batch := r.Limit + 1
	search := strings.TrimSpace(r.Search)
	if search != "" {
		batch = max(batch, page.DefaultLimit)
	}
	for more := true; more && len(list.Approvals) <= r.Limit; {
		read, err := s.selectShown(ctx, by, `
			seq < $4 AND ($5 <> 'pending' OR status = 'pending') AND $6 IN ('', session)
			AND ($5 IN ('', `+currentStatus+`) OR $5 = 'decided' AND `+currentStatus+` <> 'pending')
			ORDER BY seq DESC LIMIT $7`, before, f.Status, f.SessionID, batch)
		if err != nil {
			return List{}, err
		}
		for _, a := range read {
			if before = a.Seq; search == "" || r.WordsIn(a.searchText()) {
				list.Approvals = append(list.Approvals, a)
			}
		}
		more = len(read) == batch
	}
	list.Approvals, list.Next = page.Cut(r, list.Approvals, func(a Approval) int64 { return a.Seq })
	return list, nil
}

// searchText returns what the page shows of an approval that has passed ShownTo. So a search finds nothing in a
// secret, or in a card that is withheld.
func (a Approval) searchText() string {
	shown := []string{a.Tool, "Asked by", a.AskedBy, string(a.Status), strings.ReplaceAll(a.Outcome, "_", " "), a.Reason, a.SearchText()}
	switch {
	case a.DecidedBy == "":
	case a.Status == Stopped || a.Status == Expired:
		shown = append(shown, "It had been approved by", a.DecidedBy)
	default:
		shown = append(shown, "Decided by", a.DecidedBy)
	}
	if a.Status == Approved && !a.Used {
		shown = append(shown, "Not run yet")
	}
	if a.Connection != "" {
		shown = append(shown, "in", a.ConversationName, "on", a.Connection, a.ConversationID)
	}
	if !a.Queued {
		shown = append(shown, a.ArgumentsText())
	}
	return strings.Join(shown, "\n")
}

// Shown returns an approval as the caller may see it.
func (s *Store) Shown(ctx context.Context, by access.Caller, id string) (Approval, error) {
	list, err := s.selectShown(ctx, by, `id = $4`, id)
	return postgres.First(list, err, fault.NoSuch("approval"))
}

// visibleSQL matches approvals of the caller's own web roots, of the conversations in their scope, and of local
// agents if every route is in their scope. Its parameters are the operator's name, connections and routes.
var visibleSQL = `(chat IS NULL AND '*' = ANY($3) OR ` + session.ChatVisibleSQL("chat", 1) + `)`

// CountPending counts the pending approvals that the caller may see.
func CountPending(ctx context.Context, q sqlx.QueryerContext, by access.Caller) (count int64, err error) {
	err = sqlx.GetContext(ctx, q, &count, `SELECT count(*) FROM approvals WHERE status = 'pending' AND `+currentStatus+` = 'pending' AND `+visibleSQL,
		by.OperatorName(), by.Scope.Connections, by.Scope.Routes)
	return count, err
}

// UnusedSQL matches an approved business call that has not run, and still could.
const UnusedSQL = `(status = 'approved' AND NOT used AND queued AND expires_at > now())`

// CountUnused counts the approved business calls that the caller may see, and that have not run.
func CountUnused(ctx context.Context, q sqlx.QueryerContext, by access.Caller) (count int64, err error) {
	err = sqlx.GetContext(ctx, q, &count, `SELECT count(*) FROM approvals WHERE `+UnusedSQL+` AND `+visibleSQL,
		by.OperatorName(), by.Scope.Connections, by.Scope.Routes)
	return count, err
}

// selectShown returns approvals that the caller may see. The parameters of the clauses start at $4.
func (s *Store) selectShown(ctx context.Context, by access.Caller, clauses string, args ...any) ([]Approval, error) {
	list, err := s.selectApprovals(ctx, s.db, `WHERE `+visibleSQL+` AND `+clauses,
		append([]any{by.OperatorName(), by.Scope.Connections, by.Scope.Routes}, args...)...)
	if err != nil || len(list) == 0 {
		return list, err
	}
	secrets, err := s.catalog.Guard(ctx)
	if err != nil {
		return nil, err
	}
	for i, a := range list {
		list[i] = a.ShownTo(by, secrets)
	}
	return list, nil
}

// ShownTo returns what a caller who can list the approval may see of it.
func (a Approval) ShownTo(by access.Caller, secrets *guard.Guard) Approval {
	a.MayDecide = by.Can(access.ApprovalsWrite) && (a.Kind == Tool || a.rankOf(by).AtLeast(a.Authority))
	a.ConversationName, a.AskedBy = secrets.RedactString(a.ConversationName), secrets.RedactString(a.AskedBy)
	var err error
	if !a.InWebRoot && !a.MayDecide && !by.Can(access.ResultsRead) {
		a.Card, a.Withheld = emptyCard(), true
	} else if a.Card, err = a.Masked(secrets); err != nil {
		a.Card, a.Unreadable = emptyCard(), true
	}
	return a
}

// rankOf is session.Store.RankOf, without a query, for an operator who can list the approval and may approve.
func (a Approval) rankOf(by access.Caller) session.Rank {
	if by.IsAdmin() {
		return session.Admin
	} else if a.InWebRoot && a.OwnerManages {
		return session.Manager
	}
	return session.Participant
}
