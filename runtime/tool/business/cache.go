package business

import "sync"

// maxCached is how many values a cache holds before it starts afresh.
const maxCached = 1024

// cache keeps what is derived from a schema or a toolset, and a subject field. The zero value is empty.
type cache[T any] struct {
	mu     sync.Mutex
	values map[[2]string]*T
}

// get returns the kept value, or else derives one. It keeps no failure, and holds no lock while it derives.
func (c *cache[T]) get(source, subjectField string, derive func() (*T, error)) (*T, error) {
	key := [2]string{source, subjectField}
	c.mu.Lock()
	value := c.values[key]
	c.mu.Unlock()
	if value != nil {
		return value, nil
	}
	value, err := derive()
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil || len(c.values) >= maxCached {
		c.values = map[[2]string]*T{}
	}
	c.values[key] = value
	return value, nil
}
