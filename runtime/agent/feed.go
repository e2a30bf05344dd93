package agent

import (
	"context"
	"strconv"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// maxBacklog is how many notices may wait for a slow reader. One more ends its stream, so that it reconnects and reloads.
const maxBacklog = 1024

type notice struct{ topic, payload string }

// Feed streams the events of one session, or of every session that an operator may see.
type Feed struct {
	agent      *Agent
	by         access.Caller
	session    string
	notices    chan notice
	overflowed postgres.Signal
	closers    []func()

	// visible caches the access check for each session. pending holds the pending approvals that have been sent.
	visible map[string]bool
	pending map[string]bool
}

// Watch starts a feed. An operator who may approve is registered as an approver until Close is called.
func (a *Agent) Watch(ctx context.Context, by access.Caller, sessionID string) (*Feed, error) {
	f := &Feed{
		agent: a, by: by, session: sessionID, notices: make(chan notice, maxBacklog), overflowed: postgres.NewSignal(),
		visible: map[string]bool{}, pending: map[string]bool{},
	}
	if sessionID != "" {
		if err := a.config.Sessions.RequireVisible(ctx, by, sessionID); err != nil {
			return nil, err
		}
	}
	if by.Can(access.ApprovalsWrite) {
		unsubscribe, err := a.config.Approvals.Subscribe(ctx, by, sessionID)
		if err != nil {
			return nil, err
		}
		f.closers = append(f.closers, unsubscribe)
	}
	f.notices <- notice{topic: approval.Topic}
	for _, topic := range []string{session.Topic, session.RunTopic, approval.Topic, textTopic} {
		f.closers = append(f.closers, a.config.DB.Subscribe(topic, func(payload string) {
			select {
			case f.notices <- notice{topic, payload}:
			default:
				f.overflowed.Raise()
			}
		}))
	}
	return f, nil
}

// Close ends the feed.
func (f *Feed) Close() {
	for _, closer := range f.closers {
		closer()
	}
}

// Run sends entry, run, text and approval events until ctx ends or something fails.
func (f *Feed) Run(ctx context.Context, send func(event string, data any) error) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.overflowed:
			return
		case n := <-f.notices:
			// A fault means that the run or entry has since been deleted.
			if err := f.relay(ctx, n, send); err != nil && fault.Code(err) == "" {
				return
			}
		}
	}
}

func (f *Feed) relay(ctx context.Context, n notice, send func(string, any) error) error {
	store := f.agent.config.Sessions
	// sendShown sends what the operator may see of something, if they may open its session.
	sendShown := func(sessionID, event string, shown func(session.Reader) any) error {
		if visible, err := f.canSee(ctx, sessionID); !visible {
			return err
		}
		reader, err := store.Reader(ctx, f.by)
		if err != nil {
			return err
		}
		return send(event, shown(reader))
	}
	switch {
	case n.topic == approval.Topic:
		return f.relayApprovals(ctx, send)
	case n.payload == "":
		return nil
	case n.topic == textTopic:
		return f.relayText(ctx, n.payload, send)
	case n.topic == session.RunTopic:
		run, err := store.Run(ctx, f.agent.config.DB, n.payload)
		if err != nil {
			return err
		}
		return sendShown(run.SessionID, "run", func(r session.Reader) any { return r.Run(run) })
	}
	id, _ := strconv.ParseInt(n.payload, 10, 64) // No entry has the id 0.
	entry, err := store.Entry(ctx, id)
	if err != nil {
		return err
	}
	return sendShown(entry.SessionID, "entry", func(r session.Reader) any { return r.Entry(entry) })
}

// relayText sends a piece of text only to those who may follow its turn, since the chat may never see that text.
func (f *Feed) relayText(ctx context.Context, payload string, send func(string, any) error) error {
	piece, err := f.agent.readText(payload)
	if err != nil || !session.MayFollow(f.by, piece.Person) {
		return err
	}
	if visible, err := f.canSee(ctx, piece.SessionID); !visible {
		return err
	}
	return send("text", piece.Text)
}

func (f *Feed) canSee(ctx context.Context, session string) (bool, error) {
	if f.session != "" {
		return session == f.session, nil
	}
	visible, known := f.visible[session]
	if !known {
		err := f.agent.config.Sessions.RequireVisible(ctx, f.by, session)
		if err != nil && fault.Code(err) == "" {
			return false, err
		}
		if len(f.visible) > maxBacklog {
			clear(f.visible)
		}
		visible, f.visible[session] = err == nil, err == nil
	}
	return visible, nil
}

// relayApprovals sends each pending approval once, and again when it is no longer pending.
func (f *Feed) relayApprovals(ctx context.Context, send func(string, any) error) error {
	store := f.agent.config.Approvals
	list, err := store.List(ctx, f.by, approval.Filter{Status: approval.Pending, SessionID: f.session}, page.Request{Limit: page.DefaultLimit})
	stillPending := map[string]bool{}
	for _, a := range list.Approvals {
		if stillPending[a.ID] = true; !f.pending[a.ID] && err == nil {
			err = send("approval", a)
		}
	}
	for id := range f.pending {
		if !stillPending[id] && err == nil {
			settled, getErr := store.Shown(ctx, f.by, id)
			if getErr != nil {
				settled = approval.Approval{ID: id, Status: approval.Expired}
			}
			err = send("approval", settled)
		}
	}
	f.pending = stillPending
	return err
}
