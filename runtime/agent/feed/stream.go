package feed

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

const (
	// maxBacklog is how many items may wait for a slow reader. One more ends its stream, which it can resume.
	maxBacklog = 1024
	// maxReplay is how many events a stream that resumes may be behind.
	maxReplay = 10_000
	// changePace is the least time between two change events of one kind.
	changePace = 150 * time.Millisecond
)

// Message is what a stream sends. One without a name is a heartbeat. ID, if set, is where to resume after it.
type Message struct {
	Name string
	Data any
	ID   string
}

// Stream has the events of one session, or of every session that an operator may see.
type Stream struct {
	hub     *Hub
	by      access.Caller
	session string
	queue   chan *item
	// ended is done once the stream has been cut off, or closed.
	ended       context.Context
	end         context.CancelFunc
	unsubscribe func()

	mu      sync.Mutex
	changed map[event.Kind]bool
	marked  postgres.Signal

	// The rest belongs to Open, and then to Run. start is where the stream begins, and lastID what the client gave.
	start   event.Cursor
	lastID  string
	waiting []approval.Approval
	// pending holds the approvals that were sent as pending.
	pending map[string]bool
}

// Open starts a stream: of every session if sessionID is empty, and after lastID if that is not. An operator who may
// approve is registered as an approver until Close is called.
func (h *Hub) Open(ctx context.Context, by access.Caller, sessionID, lastID string) (_ *Stream, err error) {
	if sessionID != "" {
		if err := h.config.Sessions.RequireVisible(ctx, by, sessionID); err != nil {
			return nil, err
		}
	}
	s := &Stream{
		hub: h, by: by, session: sessionID, lastID: lastID, queue: make(chan *item, maxBacklog), unsubscribe: func() {},
		changed: map[event.Kind]bool{}, marked: postgres.NewSignal(), pending: map[string]bool{},
	}
	if s.start, err = event.Now(ctx, h.config.DB); err != nil {
		return nil, err
	}
	s.ended, s.end = context.WithCancel(context.WithoutCancel(ctx))
	h.mu.Lock()
	if h.streams[s] = struct{}{}; h.cursor.IsZero() {
		h.cursor = s.start
		h.markUnread()
	}
	h.mu.Unlock()
	if err := s.prepare(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// prepare covers what happened before the hub knew of the stream.
func (s *Stream) prepare(ctx context.Context) error {
	s.markAllChanged()
	if err := s.hub.endUnauthorized(ctx, []*Stream{s}); err != nil {
		return err
	} else if s.ended.Err() != nil {
		return access.ErrUnauthorized
	}
	approvals := s.hub.config.Approvals
	if s.by.Can(access.ApprovalsWrite) {
		unsubscribe, err := approvals.Subscribe(ctx, s.by, s.session)
		if err != nil {
			return err
		}
		s.unsubscribe = unsubscribe
	}
	list, err := approvals.List(ctx, s.by, approval.Filter{Status: approval.Pending, SessionID: s.session}, page.Request{Limit: page.DefaultLimit})
	s.waiting = list.Approvals
	for _, a := range s.waiting {
		s.hub.trackApproval(a)
	}
	return err
}

// Close ends the stream.
func (s *Stream) Close() {
	s.end()
	s.hub.mu.Lock()
	delete(s.hub.streams, s)
	s.hub.mu.Unlock()
	s.unsubscribe()
}

// wants reports whether the item concerns the stream. Open has checked the caller's access to a single session.
func (s *Stream) wants(it *item) bool {
	if s.session != "" {
		return it.Session == s.session
	}
	// An erased approval has no owner left. show passes its end on only if the stream has had the approval.
	return it.visibleTo(s.by) || it.Kind == event.Approval && it.owner == nil && it.position == event.Position{}
}

// offer takes an item from the hub, and never blocks.
func (s *Stream) offer(it *item) {
	if !s.wants(it) {
		return
	}
	if it.owner != nil {
		s.markChanged(it.Kind)
	}
	if it.record != nil {
		s.push(it)
	}
}

func (s *Stream) push(it *item) {
	select {
	case s.queue <- it:
	default:
		s.end()
	}
}

func (s *Stream) markChanged(kind event.Kind) {
	if permission, followed := permissions[kind]; followed && s.session == "" && s.by.Can(permission) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.changed[kind] = true
		s.marked.Raise()
	}
}

func (s *Stream) markAllChanged() {
	for kind := range permissions {
		s.markChanged(kind)
	}
}

// Run sends messages until ctx ends, send fails, the reader falls too far behind or the caller loses their access.
// Only a failure of the host is returned.
func (s *Stream) Run(ctx context.Context, send func(Message) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.ended, cancel)()
	emit := func(m Message) {
		if s.ended.Err() == nil && send(m) != nil {
			s.end()
		}
	}
	if err := s.catchUp(ctx, emit); err != nil && ctx.Err() == nil {
		return err
	}
	// While pause is set, changes only gather.
	var pause <-chan time.Time
	for marked := s.marked; ; {
		select {
		case <-ctx.Done():
			return nil
		case it := <-s.queue:
			if it.position == (event.Position{}) || !s.start.Covers(it.position) {
				s.show(it, emit)
			}
		case <-marked:
			for _, kind := range s.takeChanged() {
				emit(Message{Name: "change", Data: kind})
			}
			marked, pause = nil, time.After(changePace)
		case <-pause:
			marked = s.marked
		}
	}
}

func (s *Stream) takeChanged() []event.Kind {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.changed)
	return slices.Sorted(maps.Keys(s.changed))
}

// catchUp sends the pending approvals, what the client has missed, and the id from which the stream goes on.
func (s *Stream) catchUp(ctx context.Context, emit func(Message)) error {
	for _, a := range s.waiting {
		s.pending[a.ID] = true
		emit(Message{Name: "approval", Data: a})
	}
	s.waiting = nil
	if s.lastID != "" {
		if err := s.replay(ctx, emit); errors.Is(err, event.ErrStale) {
			emit(Message{Name: "reset", Data: struct{}{}})
		} else if err != nil {
			return err
		}
	}
	emit(Message{ID: s.start.String()})
	return nil
}

func (s *Stream) replay(ctx context.Context, emit func(Message)) error {
	after, err := event.ParseCursor(s.lastID)
	if err != nil {
		return err
	}
	missed := event.Page{Next: after, More: true}
	for read := 0; missed.More; read += len(missed.Events) {
		if read >= maxReplay {
			return event.ErrStale
		}
		if missed, err = event.Read(ctx, s.hub.config.DB, missed.Next, event.Filter{Kinds: recordKinds, Session: s.session}, pageSize); err != nil {
			return err
		}
		items, err := s.hub.load(ctx, []*Stream{s}, missed, nil)
		if err != nil {
			return err
		}
		for _, it := range items {
			if it.record != nil {
				s.show(it, emit)
			}
		}
	}
	s.start = missed.Next
	return nil
}

// show sends what the caller may see of an item.
func (s *Stream) show(it *item, emit func(Message)) {
	var m Message
	switch record := it.record.(type) {
	case session.Entry:
		m = Message{Name: "entry", Data: session.ReaderWith(s.by, it.secrets).Entry(record)}
	case *session.Run:
		m = Message{Name: "run", Data: session.ReaderWith(s.by, it.secrets).Run(record)}
	case piece:
		// The chat may never see this text.
		if !session.MayFollow(s.by, record.Person) {
			return
		}
		m = Message{Name: "text", Data: record.Text}
	case approval.Approval:
		// An approval is sent once while it is pending, and then at each change: it may have been decided before the hub
		// first read it. An end that no event reports is only for the streams that had the approval.
		pending := record.Status == approval.Pending
		if pending == s.pending[record.ID] && (pending || it.position == event.Position{}) {
			return
		}
		if delete(s.pending, record.ID); pending {
			s.pending[record.ID] = true
		}
		m = Message{Name: "approval", Data: record.ShownTo(s.by, it.secrets)}
	}
	if !it.cursor.IsZero() {
		m.ID = it.cursor.String()
	}
	emit(m)
}
