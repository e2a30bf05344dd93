package postgres

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

const (
	channel      = "bulkhead"
	maxNotice    = 7999 // PostgreSQL's limit, in bytes
	pollInterval = 15 * time.Second
)

// Notify tells the topic's subscribers on every replica, when tx commits. A
// notice is a hint to go and look, never the only record of something. A
// payload that PostgreSQL cannot carry is delivered as "".
func Notify(ctx context.Context, tx sqlx.ExecerContext, topic, payload string) error {
	_, err := tx.ExecContext(ctx, `SELECT `+NotifySQL(topic, payload))
	return err
}

// NotifySQL is Notify as an expression, for a statement that cannot spare the round trip.
func NotifySQL(topic, payload string) string {
	notice := topic + "\n" + payload
	if len(notice) > maxNotice || Text(payload) != payload {
		notice = topic + "\n"
	}
	return `pg_notify('` + channel + `', ` + pq.QuoteLiteral(notice) + `)`
}

// Subscribe calls fn with the payload of each later notice on the topic. After
// a reconnect, and every 15 seconds, it calls fn with "", which means that
// anything may have changed. Calls come one at a time and none comes after
// cancel returns; fn must not block, subscribe or cancel.
func (db *DB) Subscribe(topic string, fn func(payload string)) (cancel func()) {
	n := db.notices
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.topics[topic] == nil {
		n.topics[topic] = subscribers{}
	}
	n.topics[topic][&fn] = struct{}{}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.topics[topic], &fn)
		if len(n.topics[topic]) == 0 {
			delete(n.topics, topic)
		}
	}
}

type subscribers map[*func(string)]struct{}

// notices shares one LISTEN connection among all subscribers.
type notices struct {
	listener *pq.Listener
	poll     *time.Ticker
	running  sync.WaitGroup

	mu     sync.Mutex
	topics map[string]subscribers
}

func listen(ctx context.Context, dsn string) (*notices, error) {
	n := &notices{
		listener: pq.NewDialListener(dialer{silence: silenceLimit, writes: new(atomic.Int64)}, dsn, 100*time.Millisecond, time.Second, nil),
		poll:     time.NewTicker(pollInterval),
		topics:   map[string]subscribers{},
	}
	n.running.Go(n.run)
	defer context.AfterFunc(ctx, n.close)()
	if err := n.listener.Listen(channel); err != nil {
		n.close()
		return nil, err
	}
	return n, nil
}

func (n *notices) run() {
	defer n.poll.Stop()
	for {
		select {
		case notice, open := <-n.listener.Notify:
			switch {
			case !open:
				return
			case notice == nil: // reconnected
				n.wakeAll()
			default:
				n.deliver(notice.Extra)
			}
		case <-n.poll.C:
			n.wakeAll()
			// The answer keeps a healthy connection from falling silent. It arrives
			// behind any notices, so this loop cannot be the one to wait for it.
			n.running.Go(func() { _ = n.listener.Ping() })
		}
	}
}

func (n *notices) deliver(notice string) {
	topic, payload, _ := strings.Cut(notice, "\n")
	n.mu.Lock()
	defer n.mu.Unlock()
	for fn := range n.topics[topic] {
		(*fn)(payload)
	}
}

func (n *notices) wakeAll() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, topic := range n.topics {
		for fn := range topic {
			(*fn)("")
		}
	}
}

func (n *notices) close() {
	n.listener.Close()
	n.running.Wait()
}

// Signal is a wake-up that never blocks its sender: many in a row become one.
type Signal chan struct{}

// NewSignal returns a signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise wakes the waiter, now or at its next wait.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Watch returns a signal that is raised at each notice on the topic. Given
// payloads, it ignores notices that name something else.
func (db *DB) Watch(topic string, payloads ...string) (_ Signal, cancel func()) {
	signal := NewSignal()
	return signal, db.Subscribe(topic, func(payload string) {
		if payload == "" || len(payloads) == 0 || slices.Contains(payloads, payload) {
			signal.Raise()
		}
	})
}
