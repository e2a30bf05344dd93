package postgres

import (
	"context"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

const (
	channel         = "bulkhead"
	maxNotification = 7999 // PostgreSQL's limit, in bytes
	pollInterval    = 15 * time.Second
)

// Notify wakes the topic's subscribers on every replica when tx commits. A
// notification can be lost, so it is only a hint to read the database again. A
// payload that PostgreSQL cannot carry is delivered as "".
func Notify(ctx context.Context, tx sqlx.ExecerContext, topic, payload string) error {
	notification := topic + "\n" + payload
	if len(notification) > maxNotification || Text(payload) != payload {
		notification = topic + "\n"
	}
	_, err := tx.ExecContext(ctx, `SELECT pg_notify('`+channel+`', `+pq.QuoteLiteral(notification)+`)`)
	return err
}

// NotifyColumnsSQL is Notify as an SQL expression, for a topic and a short payload that are columns.
func NotifyColumnsSQL(topic, payload string) string {
	return `pg_notify('` + channel + `', ` + topic + ` || chr(10) || ` + payload + `)`
}

// Subscribe calls fn with the payload of each later notification on the topic.
// After a reconnect, and every 15 seconds, it calls fn with "", which means that
// anything may have changed. Calls come one at a time and none comes after
// cancel returns; fn must not block, subscribe or cancel.
func (db *DB) Subscribe(topic string, fn func(payload string)) (cancel func()) {
	n := db.notifier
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

// notifier shares one LISTEN connection among all subscribers.
type notifier struct {
	listener *pq.Listener
	poll     *time.Ticker
	running  sync.WaitGroup

	mu     sync.Mutex
	topics map[string]subscribers
}

func listen(ctx context.Context, dsn string) (*notifier, error) {
	n := &notifier{
		listener: pq.NewDialListener(dialer{timeout: ioTimeout, writes: new(atomic.Int64)}, dsn, 100*time.Millisecond, time.Second, nil),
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

func (n *notifier) run() {
	defer n.poll.Stop()
	for {
		select {
		case notification, open := <-n.listener.Notify:
			switch {
			case !open:
				return
			case notification == nil: // reconnected
				n.wakeAll()
			default:
				n.deliver(notification.Extra)
			}
		case <-n.poll.C:
			n.wakeAll()
			// The ping keeps an idle connection from timing out. Its answer arrives after
			// any pending notifications, so this loop must not wait for it.
			n.running.Go(func() { _ = n.listener.Ping() })
		}
	}
}

func (n *notifier) deliver(notification string) {
	topic, payload, _ := strings.Cut(notification, "\n")
	n.mu.Lock()
	defer n.mu.Unlock()
	for fn := range n.topics[topic] {
		(*fn)(payload)
	}
}

func (n *notifier) wakeAll() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, topic := range n.topics {
		for fn := range topic {
			(*fn)("")
		}
	}
}

func (n *notifier) close() {
	n.listener.Close()
	n.running.Wait()
}

// Signal is a wake-up that never blocks its sender. Several that arrive before a wait count as one.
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

// Wait blocks until the signal is raised. It returns false if ctx ends first.
func (s Signal) Wait(ctx context.Context) bool { return s.WaitAtMost(ctx, math.MaxInt64) }

// WaitAtMost blocks until the signal is raised or the limit has passed. It returns false if ctx ends first.
func (s Signal) WaitAtMost(ctx context.Context, limit time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-s:
	case <-time.After(limit):
	}
	return true
}

// Sleep pauses before a retry or a poll. It returns false if ctx ends first.
func Sleep(ctx context.Context, d time.Duration) bool { return Signal(nil).WaitAtMost(ctx, d) }

// Watch returns a signal that is raised at each notification on the topic. If payloads
// are given, it ignores notifications with any other payload but "".
func (db *DB) Watch(topic string, payloads ...string) (_ Signal, cancel func()) {
	signal := NewSignal()
	return signal, db.Subscribe(topic, func(payload string) {
		if payload == "" || len(payloads) == 0 || slices.Contains(payloads, payload) {
			signal.Raise()
		}
	})
}

// WatchAll returns a signal that is raised at each notification on any of the topics.
func (db *DB) WatchAll(topics ...string) (_ Signal, cancel func()) {
	signal := NewSignal()
	var cancels []func()
	for _, topic := range topics {
		cancels = append(cancels, db.Subscribe(topic, func(string) { signal.Raise() }))
	}
	return signal, func() {
		for _, cancel := range cancels {
			cancel()
		}
	}
}
