package sandbox

import (
	"context"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// Reading machine code takes most of a second, and a module that was just installed is usually
// loaded again soon. So an unused program is kept for a while.
const (
	unusedProgramTime  = time.Minute
	unusedProgramBytes = 64 << 20 // the total size of their modules
)

// program is the part of a loaded module that does not depend on its limits, and never changes.
type program struct {
	digest  [sha256.Size]byte
	size    int
	metered *meter.Module
	data    []meter.Segment
	code    *compiled

	users  int
	expiry *time.Timer // set while it has no users
}

// Programs holds the modules that are in memory. The zero value is ready, and safe for concurrent use.
type Programs struct {
	mu     sync.Mutex
	loaded map[[sha256.Size]byte]*program
	unused int // bytes
}

// acquire returns a module's program, which the caller must release. Nothing is compiled unless
// check accepts it.
func (ps *Programs) acquire(ctx context.Context, disk *cache, wasm []byte, check func(*program) error) (_ *program, err error) {
	fresh := &program{digest: sha256.Sum256(wasm), size: len(wasm)}
	if p := ps.addUser(fresh); p != nil {
		if err := check(p); err != nil {
			ps.release(p)
			return nil, err
		}
		return p, nil
	}
	if fresh.metered, fresh.data, err = rewrite(wasm); err != nil {
		return nil, err
	}
	if err := check(fresh); err != nil {
		return nil, err
	}
	if fresh.code, err = disk.load(ctx, wasm, fresh.metered.Wasm); err != nil {
		return nil, err
	}
	if err := provideImports(ctx, fresh.code.runtime); err != nil {
		fresh.code.close()
		return nil, err
	}
	p := ps.addUser(fresh)
	if p != fresh {
		fresh.code.close() // another load was quicker
	}
	return p, nil
}

// addUser adds a user to the loaded program with the candidate's digest. If there is none, it
// stores the candidate if that is compiled, and otherwise returns nil.
func (ps *Programs) addUser(candidate *program) *program {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	p := ps.loaded[candidate.digest]
	switch {
	case p == nil && candidate.code == nil:
		return nil
	case p == nil:
		p = candidate
		if ps.loaded == nil {
			ps.loaded = map[[sha256.Size]byte]*program{}
		}
		ps.loaded[p.digest] = p
	case p.expiry != nil:
		p.expiry.Stop()
		p.expiry, ps.unused = nil, ps.unused-p.size
	}
	p.users++
	return p
}

func (ps *Programs) release(p *program) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if p.users--; p.users > 0 {
		return
	}
	var expiry *time.Timer
	expiry = time.AfterFunc(unusedProgramTime, func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if p.expiry == expiry {
			ps.free(p)
		}
	})
	p.expiry, ps.unused = expiry, ps.unused+p.size
	if ps.unused > unusedProgramBytes {
		ps.free(p)
	}
}

// free unloads a program that has no users. The caller holds ps.mu.
func (ps *Programs) free(p *program) {
	p.expiry.Stop()
	p.expiry, ps.unused = nil, ps.unused-p.size
	delete(ps.loaded, p.digest)
	p.code.close()
}

func (ps *Programs) freeUnused() {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	for _, p := range ps.loaded {
		if p.users == 0 {
			ps.free(p)
		}
	}
}
