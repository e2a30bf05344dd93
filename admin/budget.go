package admin

import (
	"cmp"
	"container/list"
	"sync"
)

// budget shares a fixed amount, of memory or of sockets, among groups of clients.
//
// A group may hold only as much as stays free. One group therefore gets at most half, and
// some always remains for the others. Room is made by evicting a share that is waiting for
// its client, so a client that stalls loses its place to one that does not.
type budget struct {
	limit int

	mu     sync.Mutex
	held   int
	groups map[string]*group
	// waits numbers the waits, to tell which began first.
	waits uint64
}

type group struct {
	name string
	held int
	// waiting has the shares that can be evicted, by client address.
	waiting map[string]*waitingShares
}

// waitingShares lists one address's shares, oldest first.
type waitingShares struct {
	list.List
	held int
}

// share is what one socket or request holds of a budget. It can be used again after release.
type share struct {
	budget *budget
	// evict makes the holder give up. It is called under the budget's lock, so it must not block.
	evict func()

	// group is nil unless the share is held.
	group *group
	held  int
	// place is nil unless the share is waiting.
	place   *list.Element
	address string
	since   uint64
}

func newBudget(limit int) *budget { return &budget{limit: limit, groups: map[string]*group{}} }

// take releases what the share holds, and takes an amount for a group. It reports whether there was room.
func (s *share) take(name string, amount int) bool {
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	s.releaseLocked()
	if b.groups[name] == nil {
		b.groups[name] = &group{name: name, waiting: map[string]*waitingShares{}}
	}
	s.group = b.groups[name]
	return s.growLocked(amount)
}

// grow adds to the share. It returns false, with the share released, if there is no room or the share was evicted.
func (s *share) grow(amount int) bool {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	return s.group != nil && s.growLocked(amount)
}

func (s *share) growLocked(amount int) bool {
	b, g := s.budget, s.group
	s.add(amount)
	for g.held > b.limit-b.held {
		// A group never makes room at the expense of a smaller one.
		victim := b.nextVictim()
		if victim == nil || victim == s || victim.group.held < g.held {
			s.releaseLocked()
			return false
		}
		victim.releaseLocked()
		victim.evict()
	}
	return true
}

func (s *share) add(amount int) {
	s.held += amount
	s.group.held += amount
	s.budget.held += amount
	if s.place != nil {
		s.group.waiting[s.address].held += amount
	}
}

// nextVictim returns the oldest waiting share of the address that has most waiting, in the group that holds most.
func (b *budget) nextVictim() (victim *share) {
	var victims *waitingShares
	for _, g := range b.groups {
		for _, shares := range g.waiting {
			oldest := shares.Front().Value.(*share)
			if victim == nil || cmp.Or(
				cmp.Compare(g.held, victim.group.held), cmp.Compare(shares.held, victims.held), cmp.Compare(victim.since, oldest.since),
			) > 0 {
				victim, victims = oldest, shares
			}
		}
	}
	return victim
}

// startWaiting lets the share be evicted, since only its client can finish it.
func (s *share) startWaiting(address string) {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	if s.group == nil || s.place != nil {
		return
	}
	shares := s.group.waiting[address]
	if shares == nil {
		shares = &waitingShares{}
		s.group.waiting[address] = shares
	}
	s.budget.waits++
	s.place, s.address, s.since = shares.PushBack(s), address, s.budget.waits
	shares.held += s.held
}

// stopWaiting reports whether the share is still held.
func (s *share) stopWaiting() bool {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.stopWaitingLocked()
	return s.group != nil
}

func (s *share) stopWaitingLocked() {
	if s.place == nil {
		return
	}
	shares := s.group.waiting[s.address]
	shares.Remove(s.place)
	shares.held, s.place = shares.held-s.held, nil
	if shares.Len() == 0 {
		delete(s.group.waiting, s.address)
	}
}

func (s *share) release() {
	s.budget.mu.Lock()
	defer s.budget.mu.Unlock()
	s.releaseLocked()
}

func (s *share) releaseLocked() {
	if s.group == nil {
		return
	}
	s.stopWaitingLocked()
	if s.add(-s.held); s.group.held == 0 {
		delete(s.budget.groups, s.group.name)
	}
	s.group = nil
}
