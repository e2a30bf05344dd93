package approval

import (
	"bytes"
	"context"
	"encoding/json"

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
	list.Approvals, err = s.selectShown(ctx, by, `
		seq < $4 AND ($5 <> 'pending' OR status = 'pending') AND $6 IN ('', session)
		AND ($5 IN ('', `+currentStatus+`) OR $5 = 'decided' AND `+currentStatus+` <> 'pending')
		AND concat_ws(' ', tool, asked_by) ILIKE $7 ORDER BY seq DESC LIMIT $8`, before, f.Status, f.SessionID, r.Pattern(), r.Limit+1)
	list.Approvals, list.Next = page.Cut(r, list.Approvals, func(a Approval) int64 { return a.Seq })
	return list, err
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
		if !mayReadCard(by, a) {
			list[i].Card, list[i].Withheld = Card{Arguments: json.RawMessage("{}"), Notes: []string{}}, true
		} else if list[i].Card, err = a.Masked(secrets); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// mayReadCard reports whether a caller who can list an approval may also read its arguments and notes.
func mayReadCard(by access.Caller, a Approval) bool {
	// In a conversation, an operator who is not an admin has a participant's rank.
	hasRank := a.Kind == Tool || by.IsAdmin() || session.Participant.AtLeast(a.Authority)
	return a.InWebRoot || by.Can(access.ResultsRead) || by.Can(access.ApprovalsWrite) && hasRank
}

// Masked returns the card with a placeholder for each secret.
func (c Card) Masked(secrets *guard.Guard) (Card, error) {
	masked := Card{Notes: make([]string, len(c.Notes))}
	for i, note := range c.Notes {
		masked.Notes[i] = secrets.RedactString(note)
	}
	// Each string and number is masked on its own, so the JSON stays valid and keeps its order and layout.
	decoder := json.NewDecoder(bytes.NewReader(c.Arguments))
	decoder.UseNumber()
	for done := 0; done < len(c.Arguments); done = int(decoder.InputOffset()) {
		token, err := decoder.Token()
		if err != nil {
			return Card{}, err
		}
		source := c.Arguments[done:decoder.InputOffset()]
		text, _ := token.(string)
		if number, isNumber := token.(json.Number); isNumber {
			text = number.String()
		}
		if clean := secrets.RedactString(text); clean != text {
			separator := source[:len(source)-len(bytes.TrimLeft(source, " \t\r\n,:"))]
			encoded, _ := json.Marshal(clean) // A string always encodes.
			source = append(bytes.Clone(separator), encoded...)
		}
		masked.Arguments = append(masked.Arguments, source...)
	}
	return masked, nil
}
