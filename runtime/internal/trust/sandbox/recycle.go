package sandbox

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Page faults are most of what a new instance costs. So a snapshot keeps a few
// memories that were little used, with every written page set back to the image.
const (
	maxSpares       = 4
	maxSpareWritten = 1 << 20
)

// recycle takes a memory whose guest is closed, if it is worth keeping.
func (s *snapshot) recycle(m *memory) {
	if len(s.spares) == maxSpares || m.size < s.size {
		return
	}
	// A page that is known to be written shows whether the kernel tells the truth.
	m.mapping[0]++
	pageSize, written := os.Getpagesize(), writtenPages(m.mapping[:s.size])
	if len(written) == 0 || written[0] != 0 || len(written)*pageSize > maxSpareWritten {
		return
	}
	if m.size > s.size {
		grown := unsafe.Pointer(&m.mapping[s.size])
		if _, err := unix.MmapPtr(-1, 0, grown, uintptr(m.size-s.size), unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_FIXED); err != nil {
			return
		}
	}
	for _, at := range written {
		copy(m.mapping[at:at+pageSize], s.content[at:])
	}
	select {
	case s.spares <- m.mapping:
		m.mapping = nil
	default:
	}
}

// reuse gives a memory a spare's pages, if there is one.
func (s *snapshot) reuse(m *memory) bool {
	select {
	case m.mapping = <-s.spares:
		m.size = s.size
		return true
	default:
		return false
	}
}

// close needs every instance to be gone.
func (s *snapshot) close() {
	for spare := (memory{}); s.reuse(&spare); {
		spare.unmap()
	}
	_ = unix.Munmap(s.content) // fails only for what was never mapped
	s.image.Close()
}
