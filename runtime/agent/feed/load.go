package feed

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// item is an event, a piece of text or a heartbeat, as all streams share it. It does not change once it is delivered.
type item struct {
	event.Event
	// position is zero for what is not in the table, and cursor for what cannot be resumed from.
	position event.Position
	cursor   event.Cursor
	// owner is nil if the event names a chat or connection that is gone.
	owner *owner
	// record is a session.Entry, a *session.Run, an approval.Approval or a piece. It is nil if there is none to send.
	record  any
	secrets *guard.Guard
}

// owner is the operator or the connection to which an event belongs. Both are empty for an event of the whole host.
type owner struct {
	Operator   string `db:"operator"`
	Connection string `db:"connection"`
}

// visibleTo holds an event to the rule of the lists: the caller's own web roots, and what is in their scope.
func (it *item) visibleTo(by access.Caller) bool {
	switch {
	case it.owner == nil, it.Route != "" && !by.Scope.Routes.Contains(it.Route):
		return false
	case it.owner.Operator != "":
		return it.owner.Operator == by.OperatorName()
	case it.Kind == event.Connection:
		// The subject is the name that a deleted connection had.
		return by.Scope.Connections.Contains(it.Subject)
	}
	return it.owner.Connection == "" || by.Scope.Connections.Contains(it.owner.Connection)
}

// load returns an item for each event, with its record if one of the streams wants it, and then one for each piece.
func (h *Hub) load(ctx context.Context, streams []*Stream, page event.Page, pieces []piece) (items []*item, err error) {
	for _, e := range page.Events {
		items = append(items, &item{Event: e.Event, position: e.Position, cursor: e.Cursor})
	}
	for _, p := range pieces {
		items = append(items, &item{Event: event.Event{Session: p.SessionID}, record: p})
	}
	if slices.ContainsFunc(streams, func(s *Stream) bool { return s.session == "" }) {
		if err := h.findOwners(ctx, items); err != nil {
			return nil, err
		}
	}
	var loaded []*item
	// A record is read as it is now, so only the last event that names it carries it.
	named := map[[2]string]bool{}
	for _, it := range slices.Backward(items) {
		name := [2]string{string(it.Kind), it.Subject}
		if named[name] || it.Subject == "" || !slices.Contains(recordKinds, it.Kind) {
			continue
		}
		if named[name] = true; slices.ContainsFunc(streams, func(s *Stream) bool { return s.wants(it) }) {
			if it.record, err = h.readRecord(ctx, it.Event); postgres.Unavailable(err) || ctx.Err() != nil {
				return nil, errors.Join(err, ctx.Err())
			} else if err == nil {
				loaded = append(loaded, it)
			} else if it.record = nil; !isNotFound(err) {
				h.config.Log.Warn("a record was left out of the event streams", "kind", it.Kind, "id", it.Subject, "error", err)
			}
		}
	}
	return items, h.complete(ctx, loaded, page.Next)
}

func isNotFound(err error) bool { return fault.Code(err) == "not_found" }

// recordKinds are the kinds whose records are sent.
var recordKinds = []event.Kind{event.Transcript, event.Run, event.Approval}

func (h *Hub) readRecord(ctx context.Context, e event.Event) (any, error) {
	switch e.Kind {
	case event.Run:
		return h.config.Sessions.Run(ctx, h.config.DB, e.Subject)
	case event.Transcript:
		id, _ := strconv.ParseInt(e.Subject, 10, 64) // No entry has the id 0.
		return h.config.Sessions.Entry(ctx, id)
	}
	a, err := h.config.Approvals.Get(ctx, h.config.DB, e.Subject)
	if isNotFound(err) {
		return approval.Approval{ID: e.Subject, Status: approval.Expired}, nil
	}
	return a, err
}

// complete gives the items the secrets to mask. It also holds back a run that has ended since the page was read. Its
// own event will bring it, after its last entries, so a client can stop reading at the end of its run.
func (h *Hub) complete(ctx context.Context, loaded []*item, after event.Cursor) error {
	if len(loaded) == 0 {
		return nil
	}
	var ended []string
	for _, it := range loaded {
		if run, isRun := it.record.(*session.Run); isRun && run.EndedAt != nil {
			ended = append(ended, run.ID)
		}
	}
	early, err := event.ChangedAfter(ctx, h.config.DB, after, event.Run, ended)
	if err != nil {
		return err
	}
	secrets, err := h.config.Catalog.Guard(ctx)
	if err != nil {
		return err
	}
	for _, it := range loaded {
		it.secrets = secrets
		if a, isApproval := it.record.(approval.Approval); isApproval {
			h.trackApproval(a)
		} else if it.Kind == event.Run && slices.Contains(early, it.Subject) {
			it.record = nil
		}
	}
	return nil
}

// findOwners resolves the items' scopes in one query.
func (h *Hub) findOwners(ctx context.Context, items []*item) error {
	var scoped []*item
	var keys []int64
	var chats, sessions []string
	for _, it := range items {
		if it.ConnectionKey == 0 && it.Chat == "" && it.Session == "" {
			it.owner = &owner{}
			continue
		}
		scoped, keys, chats, sessions = append(scoped, it), append(keys, it.ConnectionKey), append(chats, it.Chat), append(sessions, it.Session)
	}
	if len(scoped) == 0 {
		return nil
	}
	var rows []struct {
		owner
		Place int `db:"place"`
	}
	err := h.config.DB.SelectContext(ctx, &rows, `
		WITH given AS (SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[]) WITH ORDINALITY AS given (key, chat, session, place))
		SELECT place, c.operator, `+catalog.NameSQL("c")+` AS connection
		FROM given JOIN chats c ON c.id = coalesce(nullif(given.chat, ''), (SELECT chat FROM sessions WHERE id = given.session))
		UNION ALL SELECT place, '', id FROM given JOIN connections USING (key)
		UNION ALL SELECT place, '', id || '~' || key FROM given JOIN former_connections USING (key)`, pq.Array(keys), pq.Array(chats), pq.Array(sessions))
	for _, row := range rows {
		scoped[row.Place-1].owner = &row.owner
	}
	return err
}
