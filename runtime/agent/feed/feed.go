// Package feed turns the table of events into what operators' streams are sent.
//
// Each replica has one Hub. It reads an event, and the record that it names, once for all of its streams (this file
// and load.go), and never waits for one. Each Stream then masks the record for its own caller, with no query
// (stream.go). text.go carries the pieces of an answer that is still being written, which are not stored.
package feed

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

const (
	pageSize = 256
	// readPace is the least time between two reads, so that a busy host's events are read in batches.
	readPace = 25 * time.Millisecond
	// heartbeat is how often a stream is written to, and the hub looks for what no notification reports.
	heartbeat = 5 * time.Second
	// refreshInterval is how often every kind counts as changed, since some states change by time alone.
	refreshInterval = 15 * time.Second
)

// permissions lists the kinds that change events report, with the permission that each needs.
var permissions = map[event.Kind]access.Permission{
	event.Connector:     access.ConnectorsRead,
	event.Connection:    access.ConnectionsRead,
	event.Status:        access.ConnectionsRead,
	event.Log:           access.ConnectionsRead,
	event.Refused:       access.ConnectionsRead,
	event.Inbox:         access.MessagesRead,
	event.Outbox:        access.MessagesRead,
	event.Setup:         access.ClientsRead,
	event.Call:          access.ClientsRead,
	event.Transcript:    access.SessionsRead,
	event.Run:           access.SessionsRead,
	event.Chat:          access.SessionsRead,
	event.Service:       access.SessionsRead,
	event.Approval:      access.SessionsRead,
	event.Configuration: access.ConnectionsRead,
	event.Setting:       access.SystemRead,
	event.Operator:      access.OperatorsRead,
}

// Config holds a Hub's dependencies.
type Config struct {
	DB        *postgres.DB
	Vault     *vault.Vault
	Operators *operator.Store
	Catalog   *catalog.Catalog
	Sessions  *session.Store
	Approvals *approval.Store
	Log       *slog.Logger
}

// Hub serves a replica's streams. It is safe for concurrent use.
type Hub struct {
	config Config
	wake   postgres.Signal
	// unread is set if the table may have new events, and checkDue at each heartbeat.
	unread, checkDue atomic.Bool
	pieces           chan string
	// written belongs to Run's goroutine.
	written lastWrites

	mu      sync.Mutex
	streams map[*Stream]struct{}
	// cursor is zero while there is no stream, and nothing is read then.
	cursor event.Cursor
	// pending has an event for each approval that a stream has been told is pending.
	pending map[string]event.Event
}

// New returns a hub, whose streams are sent nothing new until Run is called.
func New(config Config) *Hub {
	return &Hub{
		config: config, wake: postgres.NewSignal(), pieces: make(chan string, maxBacklog),
		streams: map[*Stream]struct{}{}, pending: map[string]event.Event{},
	}
}

// Run relays events until ctx ends.
func (h *Hub) Run(ctx context.Context) {
	for kind := range permissions {
		defer h.config.DB.Subscribe(string(kind), func(string) { h.markUnread() })()
	}
	defer h.config.DB.Subscribe(textTopic, h.queuePiece)()
	var beating sync.WaitGroup
	defer beating.Wait()
	beating.Go(func() { h.beat(ctx) })
	for h.wake.Wait(ctx) {
		pause, err := readPace, h.relay(ctx)
		postgres.LogUnexpected(ctx, h.config.Log.Error, "reading events for streams", err)
		if errors.Is(err, event.ErrStale) {
			h.endAll()
		} else if err != nil {
			pause = time.Second
			h.markUnread()
		}
		postgres.Sleep(ctx, pause)
	}
}

func (h *Hub) markUnread() {
	h.unread.Store(true)
	h.wake.Raise()
}

// beat needs no database, so streams stay open through an outage.
func (h *Hub) beat(ctx context.Context) {
	for elapsed := heartbeat; postgres.Sleep(ctx, heartbeat); elapsed += heartbeat {
		streams, cursor := h.listeners()
		for _, s := range streams {
			s.push(&item{cursor: cursor})
			if elapsed%refreshInterval == 0 {
				s.markAllChanged()
			}
		}
		h.checkDue.Store(true)
		h.markUnread()
	}
}

func (h *Hub) listeners() ([]*Stream, event.Cursor) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Keys(h.streams)), h.cursor
}

// endAll makes every client connect again, for when the hub has lost its place.
func (h *Hub) endAll() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for s := range h.streams {
		s.end()
	}
	clear(h.streams)
	h.cursor = event.Cursor{}
}

// place returns the hub's cursor, which it first drops if no stream is open.
func (h *Hub) place() event.Cursor {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.streams) == 0 {
		h.cursor = event.Cursor{}
		clear(h.pending)
	}
	return h.cursor
}

// relay sends all that is new. After a failure, the next call starts again at the page that failed.
func (h *Hub) relay(ctx context.Context) error {
	// Pieces are taken first, so that the read finds every event that came before them.
	pieces := h.takePieces()
	page := event.Page{More: h.unread.Swap(false), Next: h.place()}
	if page.Next.IsZero() {
		return nil
	}
	for last := false; !last; last = !page.More {
		var err error
		if page.Events = nil; page.More {
			if page, err = event.Read(ctx, h.config.DB, page.Next, event.Filter{}, pageSize); err != nil {
				return err
			}
		}
		if err := h.relayPage(ctx, page, &pieces); err != nil {
			return err
		}
	}
	if !h.checkDue.Swap(false) {
		return nil
	}
	h.written.forgetOld()
	streams, _ := h.listeners()
	return errors.Join(h.endUnauthorized(ctx, streams), h.relayExpired(ctx, streams, page.Next))
}

func (h *Hub) relayPage(ctx context.Context, page event.Page, pieces *[]piece) error {
	// The streams are listed after the read. One that opens later starts after this page.
	streams, _ := h.listeners()
	if slices.ContainsFunc(page.Events, func(e event.Stored) bool { return e.Kind == event.Operator }) {
		if err := h.endUnauthorized(ctx, streams); err != nil {
			return err
		}
	}
	items, err := h.load(ctx, streams, page, *pieces)
	if err != nil {
		return err
	}
	items, *pieces = h.written.interleave(items, *pieces, !page.More)
	deliver(streams, items)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.cursor = page.Next
	return nil
}

func deliver(streams []*Stream, items []*item) {
	bySession := map[string][]*Stream{}
	for _, s := range streams {
		bySession[s.session] = append(bySession[s.session], s)
	}
	for _, it := range items {
		for _, s := range bySession[""] {
			s.offer(it)
		}
		if it.Session != "" {
			for _, s := range bySession[it.Session] {
				s.offer(it)
			}
		}
	}
}

// endUnauthorized ends the streams whose sign-in or token has ended, or whose operator has another role.
func (h *Hub) endUnauthorized(ctx context.Context, streams []*Stream) error {
	callers := make([]access.Caller, len(streams))
	for i, s := range streams {
		callers[i] = s.by
	}
	lapsed, err := h.config.Operators.Lapsed(ctx, callers)
	for _, i := range lapsed {
		streams[i].end()
	}
	return err
}

// trackApproval keeps the list of those that relayExpired looks at.
func (h *Hub) trackApproval(a approval.Approval) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if delete(h.pending, a.ID); a.Status == approval.Pending {
		h.pending[a.ID] = a.Event()
	}
}

// relayExpired reports the approvals that ended with no event: by time, or with their run or chat.
func (h *Hub) relayExpired(ctx context.Context, streams []*Stream, cursor event.Cursor) error {
	h.mu.Lock()
	pending := maps.Clone(h.pending)
	h.mu.Unlock()
	ended, err := h.config.Approvals.NotPending(ctx, slices.Collect(maps.Keys(pending)))
	if err != nil || len(ended) == 0 {
		return err
	}
	page := event.Page{Next: cursor}
	for _, id := range ended {
		page.Events = append(page.Events, event.Stored{Event: pending[id]})
	}
	items, err := h.load(ctx, streams, page, nil)
	if err != nil {
		return err
	}
	deliver(streams, items)
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, id := range ended {
		delete(h.pending, id)
	}
	return nil
}
