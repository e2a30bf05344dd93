package document

import (
	"slices"
	"sync"
	"time"
)

const (
	maxCachedBytes = 4 * maxText
	maxCached      = 256
	// cacheLifetime counts from the last use.
	cacheLifetime = 10 * time.Minute
)

// cacheKey has the name because a refusal quotes it.
type cacheKey struct{ version, name, encoding string }

// conversion is a file's text, or the fault that says why it has none.
type conversion struct {
	key     cacheKey
	text    []byte
	refusal error
	usedAt  time.Time
}

// cache keeps recent conversions in memory. The zero value is empty.
type cache struct {
	mu sync.Mutex
	// recent ends with the one that was used last.
	recent []conversion
}

func (c *cache) get(key cacheKey) (conversion, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent = slices.DeleteFunc(c.recent, func(known conversion) bool { return time.Since(known.usedAt) > cacheLifetime })
	index := slices.IndexFunc(c.recent, func(known conversion) bool { return known.key == key })
	if index < 0 {
		return conversion{}, false
	}
	found := c.recent[index]
	found.usedAt = time.Now()
	c.recent = append(slices.Delete(c.recent, index, index+1), found)
	return found, true
}

func (c *cache) add(added conversion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	added.usedAt = time.Now()
	c.recent = append(c.recent, added)
	size := 0
	for _, known := range c.recent {
		size += len(known.text)
	}
	for size > maxCachedBytes || len(c.recent) > maxCached {
		size -= len(c.recent[0].text)
		c.recent = slices.Delete(c.recent, 0, 1)
	}
}
