package admin

import (
	"maps"
	"sync"

	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// throttle is a rate limiter with a bucket for each caller.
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

// exhausted reports whether the caller has used up their bucket.
func (t *throttle) exhausted(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	bucket := t.buckets[key]
	return bucket != nil && bucket.Tokens() < 1
}

// charge takes a token from the caller's bucket, and reports whether there was one.
func (t *throttle) charge(key string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.buckets) >= maxBuckets {
		// Dropping buckets resets some callers' limits. Refusing new callers instead would lock everyone else out.
		maps.DeleteFunc(t.buckets, func(string, *rate.Limiter) bool { return len(t.buckets) > maxBuckets/2 })
	}
	if t.buckets[key] == nil {
		t.buckets[key] = rate.NewLimiter(t.perSecond, t.burst)
	}
	return t.buckets[key].Allow()
}
