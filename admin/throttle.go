package admin

import (
	"maps"
	"sync"

	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// throttle has a bucket for each caller, so that one cannot use up another's.
type throttle struct {
	perSecond rate.Limit
	burst     int

	mu      sync.Mutex
	buckets map[string]*rate.Limiter
}

const maxBuckets = 100_000

var errThrottled = fault.New(fault.Throttled, "too_many_requests", "too many requests have come from this address; wait a moment, and try again")

func newThrottle(perSecond rate.Limit, burst int) *throttle {
	return &throttle{perSecond: perSecond, burst: burst, buckets: map[string]*rate.Limiter{}}
}

// spent reports whether the caller has used up their bucket.
func (t *throttle) spent(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	bucket := t.buckets[key]
	return bucket != nil && bucket.Tokens() < 1
}

// take charges the caller once, and reports whether they could pay.
func (t *throttle) take(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.buckets) >= maxBuckets {
		// Forgetting lets a caller off, where refusing newcomers would lock out everyone else.
		maps.DeleteFunc(t.buckets, func(string, *rate.Limiter) bool { return len(t.buckets) > maxBuckets/2 })
	}
	if t.buckets[key] == nil {
		t.buckets[key] = rate.NewLimiter(t.perSecond, t.burst)
	}
	return t.buckets[key].Allow()
}
