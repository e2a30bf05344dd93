package admin

import (
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// source is the caller's address: the peer's, or behind trusted proxies the last one that they added.
// All of an IPv6 /64 counts as one, since one machine has them all.
func (r *request) source() string {
	address, _ := netip.AddrFromSlice(r.Context().RemoteIP())
	trusted := func() bool {
		return slices.ContainsFunc(r.server.host.TrustedProxies, func(p netip.Prefix) bool { return p.Contains(address.Unmap()) })
	}
	if trusted() {
		hops := strings.Split(strings.Join(r.header().Values("X-Forwarded-For"), ","), ",")
		for i := len(hops) - 1; i >= 0 && trusted(); i-- {
			hop, err := parseHop(strings.TrimSpace(hops[i]))
			if err != nil {
				break
			}
			address = hop
		}
	}
	if address = address.Unmap(); address.Is6() {
		return netip.PrefixFrom(address, 64).Masked().String()
	}
	return address.String()
}

// parseHop reads an entry of X-Forwarded-For, to which some proxies add the port.
func parseHop(text string) (netip.Addr, error) {
	if hop, err := netip.ParseAddrPort(text); err == nil {
		return hop.Addr(), nil
	}
	return netip.ParseAddr(text)
}

// checkHost refuses a name that another site could have pointed at this host to get past the browser's same-origin rule.
func (r *request) checkHost() error {
	name := strings.ToLower((&url.URL{Host: string(r.Request().Host())}).Hostname())
	if _, err := netip.ParseAddr(name); err == nil || name == r.server.publicName || !strings.Contains(name, ".") {
		return nil
	}
	return fault.New(fault.Forbidden, "forbidden", "this host does not answer to that name; if it should, set --public-url to it")
}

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
