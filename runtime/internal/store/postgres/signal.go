package postgres

import "slices"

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
