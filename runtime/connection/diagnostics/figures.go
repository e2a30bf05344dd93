package diagnostics

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

const (
	// maxConnectors have figures of their own, which bounds the series of /metrics.
	maxConnectors = 200
	// otherConnectors stands for the rest. No connector can have this id.
	otherConnectors = "(other)"
)

var countedOps = []abi.Op{
	abi.OpOpen, abi.OpFetched, abi.OpSocket, abi.OpStream, abi.OpTimer, abi.OpWebhook,
	abi.OpRender, abi.OpSend, abi.OpAction, abi.OpAttachment, abi.OpHistory, abi.OpTools, abi.OpInvoke,
}

// bounds are the upper bounds of the buckets in which calls are counted. One more bucket takes the rest.
var bounds = [...]time.Duration{
	time.Millisecond, 5 * time.Millisecond, 25 * time.Millisecond, 100 * time.Millisecond,
	500 * time.Millisecond, 2500 * time.Millisecond, 10 * time.Second,
}

type counters struct {
	buckets              [len(bounds) + 1]atomic.Uint64
	crashes, nanoseconds atomic.Uint64
}

// connectorFigures has an entry for each of countedOps. The map never changes, so a call takes no lock.
type connectorFigures map[abi.Op]*counters

type figureTable struct {
	mu         sync.Mutex
	connectors map[string]connectorFigures
}

func (t *figureTable) of(connector string) connectorFigures {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.connectors == nil {
		t.connectors = map[string]connectorFigures{}
	}
	if t.connectors[connector] == nil && len(t.connectors) >= maxConnectors {
		connector = otherConnectors
	}
	if t.connectors[connector] == nil {
		t.connectors[connector] = connectorFigures{}
		for _, op := range countedOps {
			t.connectors[connector][op] = &counters{}
		}
	}
	return t.connectors[connector]
}

// Called counts a call into the guest.
func (r *Recorder) Called(op abi.Op, took time.Duration) {
	if c := r.figures[op]; c != nil {
		bucket := 0
		for bucket < len(bounds) && took > bounds[bucket] {
			bucket++
		}
		c.buckets[bucket].Add(1)
		c.nanoseconds.Add(uint64(took))
	}
}

// Figures count the calls of one op of one connector on this replica, since it started.
type Figures struct {
	Connector      string
	Op             abi.Op
	Calls, Crashes uint64
	// Time includes what the calls spent waiting for the host and the platform.
	Time time.Duration
	// AtMost counts, for a number of seconds, the calls that took no longer.
	AtMost map[float64]uint64
}

// Figures returns those of every op of each connector that has run here.
func (s *Service) Figures() (all []Figures) {
	s.figures.mu.Lock()
	defer s.figures.mu.Unlock()
	for connector, ops := range s.figures.connectors {
		for op, c := range ops {
			f := Figures{Connector: connector, Op: op, Crashes: c.crashes.Load(), Time: time.Duration(c.nanoseconds.Load()), AtMost: map[float64]uint64{}}
			for i := range c.buckets {
				if f.Calls += c.buckets[i].Load(); i < len(bounds) {
					f.AtMost[bounds[i].Seconds()] = f.Calls
				}
			}
			all = append(all, f)
		}
	}
	return all
}
