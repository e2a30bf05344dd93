package driver

import (
	"context"
	"fmt"
	"sync"

	"github.com/bulkhead-host/bulkhead/abi"
)

// entryCost is charged on top of key and value, so that tiny entries are bounded too.
const entryCost = 32

// state is the attempt's copy of the durable and volatile state. Only the event loop writes state,
// so the copy is never stale.
type state struct {
	mu      sync.RWMutex
	entries map[abi.StateKey][]byte
	size    int64
	// pending holds the changes of a commit that is under way, and settled is closed when it ends.
	pending map[abi.StateKey][]byte
	settled chan struct{}
}

// load replaces everything with what the store holds.
func (s *state) load(durable map[string][]byte) {
	changes := make(map[abi.StateKey][]byte, len(durable))
	for key, value := range durable {
		changes[abi.StateKey{Key: key}] = append([]byte{}, value...)
	}
	s.entries = map[abi.StateKey][]byte{}
	s.apply(changes)
}

// get waits for a commit that changes the key. Its messages can be read, and answered, before the store has returned.
func (s *state) get(ctx context.Context, key abi.StateKey) (abi.StateValue, error) {
	s.mu.RLock()
	_, changing := s.pending[key]
	settled := s.settled
	s.mu.RUnlock()
	if changing {
		select {
		case <-settled:
		case <-ctx.Done():
			return abi.StateValue{}, ctx.Err()
		}
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	value, found := s.entries[key]
	return abi.StateValue{Found: found, Value: value}, nil
}

// applyAfter makes the changes if commit succeeds.
func (s *state) applyAfter(changes map[abi.StateKey][]byte, commit func() error) error {
	s.mu.Lock()
	s.pending, s.settled = changes, make(chan struct{})
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.pending = nil
		close(s.settled)
	}()
	if err := commit(); err != nil {
		return err
	}
	s.apply(changes)
	return nil
}

// check refuses changes that would grow the state past its limit.
func (s *state) check(changes map[abi.StateKey][]byte, limit int64) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if growth := s.growth(changes); growth > 0 && s.size+growth > limit {
		return fmt.Errorf("the state would exceed its limit of %d KiB", limit>>10)
	}
	return nil
}

// apply makes the changes. A nil value deletes its entry.
func (s *state) apply(changes map[abi.StateKey][]byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size += s.growth(changes)
	for key, value := range changes {
		if value == nil {
			delete(s.entries, key)
		} else {
			s.entries[key] = value
		}
	}
}

func (s *state) growth(changes map[abi.StateKey][]byte) (growth int64) {
	cost := func(key abi.StateKey, value []byte) int64 {
		if value == nil {
			return 0
		}
		return int64(len(key.Key) + len(value) + entryCost)
	}
	for key, value := range changes {
		growth += cost(key, value) - cost(key, s.entries[key])
	}
	return growth
}
