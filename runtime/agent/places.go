package agent

import (
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// places holds the runs that this replica is executing, and shares its limit of them among the connections.
type places struct {
	// freed is raised when a run has ended.
	freed postgres.Signal

	mu sync.Mutex
	// runs maps each run's id to its connection's key.
	runs map[string]int64
	// last is the key of the connection whose run was picked last.
	last int64
}

// share says whose run may start, and whether any may. However long its turns take, a connection leaves about an
// eighth of what the others have left it, and the last place is for one that has none.
func (p *places) share(limit int) (_ session.Share, free bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	share, left, taken := session.Share{After: p.last}, limit-len(p.runs), map[int64]int{}
	for _, key := range p.runs {
		taken[key]++
	}
	for key, count := range taken {
		if count >= 7*(left-1) {
			share.Except = append(share.Except, key)
		}
	}
	return share, left > 0
}

// picked sends a connection to the back of the line.
func (p *places) picked(key int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last = key
}

func (p *places) take(run *session.Run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runs[run.ID] = run.ConnectionKey
}

func (p *places) release(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.runs, id)
	p.freed.Raise()
}

func (p *places) has(id string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, found := p.runs[id]
	return found
}
