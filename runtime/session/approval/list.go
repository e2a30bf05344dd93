package approval

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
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
	search := strings.ToLower(strings.TrimSpace(r.Search))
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
			if before = a.Seq; search == "" || a.shows(search) {
				list.Approvals = append(list.Approvals, a)
			}
		}
		more = len(read) == batch
	}
	list.Approvals, list.Next = page.Cut(r, list.Approvals, func(a Approval) int64 { return a.Seq })
	return list, nil
}

// shows reports whether a lower-case text is on the page of an approval that has passed ShownTo. So a search finds
// nothing in a secret, or in a card that is withheld.
func (a Approval) shows(text string) bool {
	shown := []string{a.Tool, a.AskedBy, a.DecidedBy, string(a.Status), a.Outcome, a.Reason, a.ArgumentsText(), string(a.Arguments)}
	if a.Connection != "" {
		shown = append(shown, a.ConversationName+" on "+a.Connection, a.ConversationID)
	}
	var arguments any
	decoder := json.NewDecoder(bytes.NewReader(a.Arguments))
	if decoder.UseNumber(); decoder.Decode(&arguments) == nil {
		shown = append(shown, namedValues("", arguments)...)
	}
	return slices.ContainsFunc(slices.Concat(shown, a.Notes), func(field string) bool { return strings.Contains(strings.ToLower(field), text) })
}

// namedValues lists the values inside a JSON value as a row of the page does, such as "id: 1002".
func namedValues(name string, value any) (named []string) {
	switch value := value.(type) {
	case map[string]any:
		for key, item := range value {
			named = append(named, namedValues(key, item)...)
		}
	case []any:
		for _, item := range value {
			named = append(named, namedValues(name, item)...)
		}
	default:
		named = append(named, fmt.Sprintf("%s: %v", name, value))
	}
	return named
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
	a.ConversationName = secrets.RedactString(a.ConversationName)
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
