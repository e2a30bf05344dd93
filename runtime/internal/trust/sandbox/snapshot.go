package sandbox

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"unsafe"

	"github.com/tetratelabs/wazero/api"
	"golang.org/x/sys/unix"
)

const wasmPage = 64 << 10

// snapshot is an instance as it was right after its start, before it met any
// connection. Later instances map its memory copy-on-write instead of starting.
// It never leaves this process, so the monotonic clock in it is never ahead.
type snapshot struct {
	image   *os.File
	content []byte // the image, mapped for reading
	size    int64
	globals map[string]uint64
	// generators has the addresses of the random generators that each copy seeds anew.
	generators []int
	printed    []string
	spares     chan []byte
}

// outside is what a starting guest did beyond its own memory and globals.
type outside struct {
	randomBytes int
	closedFile  bool
}

// capture returns nil for a guest whose copies would differ from fresh
// instances, or where the system has no room for the image.
func (in *instance) capture(printed []string) *snapshot {
	m, content := in.pool.module, in.memory.mapping[:in.memory.size]
	if m.metered.HiddenState || in.outside.closedFile || len(content) == 0 {
		return nil
	}
	generators, renewable := findGenerators(content, in.outside.randomBytes)
	if !renewable {
		return nil
	}
	image, err := writeImage(content)
	if err != nil {
		return nil
	}
	if content, err = unix.Mmap(int(image.Fd()), 0, len(content), unix.PROT_READ, unix.MAP_SHARED); err != nil {
		image.Close()
		return nil
	}
	s := &snapshot{
		image: image, content: content, size: in.memory.size, globals: map[string]uint64{},
		generators: generators, printed: printed, spares: make(chan []byte, maxSpares),
	}
	for _, name := range m.metered.Globals {
		s.globals[name] = in.guest.ExportedGlobal(name).Get()
	}
	return s
}

// writeImage leaves holes for zeros, which most of a memory is.
func writeImage(content []byte) (*os.File, error) {
	image, err := anonymousFile()
	if err != nil {
		return nil, err
	}
	err = image.Truncate(int64(len(content)))
	zeros := make([]byte, wasmPage)
	for at := 0; at < len(content) && err == nil; at += wasmPage {
		if page := content[at : at+wasmPage]; !bytes.Equal(page, zeros) {
			_, err = image.WriteAt(page, int64(at))
		}
	}
	if err != nil {
		image.Close()
		return nil, err
	}
	return image, nil
}

// mapInto opens a memory that is only reserved so far.
func (s *snapshot) mapInto(m *memory) error {
	start := unsafe.Pointer(unsafe.SliceData(m.mapping))
	_, err := unix.MmapPtr(int(s.image.Fd()), 0, start, uintptr(s.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED)
	if err != nil {
		return fmt.Errorf("%w: map a snapshot: %w", ErrBusy, err)
	}
	m.size = s.size
	return nil
}

// restore does the rest, in place of the guest's start.
func (s *snapshot) restore(in *instance, guest api.Module) {
	// The pages are there already: this only tells wazero.
	guest.Memory().Grow(uint32((s.size - in.pool.module.metered.InitialMemory) / wasmPage))
	for name, value := range s.globals {
		guest.ExportedGlobal(name).(api.MutableGlobal).Set(value)
	}
	for _, address := range s.generators {
		reseed(in.memory.mapping[address:])
	}
	for _, line := range s.printed {
		in.pool.output(line)
	}
}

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

// Copies of a snapshot must not share random numbers. Go's runtime draws one
// seed as it starts, and keeps two ChaCha8 generators, which feed math/rand
// among others. Each is a block of output, the seed that made it, and three
// counters. Any other guest that draws randomness as it starts gets no snapshot.
const (
	goSeedSize   = 32
	goGenerators = 2

	blockWords    = 32
	seedAt        = blockWords * 8
	countersAt    = seedAt + goSeedSize
	generatorSize = countersAt + 3*4
)

// findGenerators reports whether the generators it returns account for all that was drawn.
func findGenerators(memory []byte, drawn int) (addresses []int, renewable bool) {
	if drawn != goSeedSize {
		return nil, drawn == 0
	}
	for at := 0; at+generatorSize <= len(memory) && len(addresses) <= goGenerators; at += 8 {
		if isGenerator(memory[at:]) {
			addresses = append(addresses, at)
		}
	}
	return addresses, len(addresses) == goGenerators
}

// isGenerator computes the block from the seed, so nothing else can pass for one.
func isGenerator(state []byte) bool {
	// The counter rises by 4 for each block, and the last of 4 blocks keeps 4 words back.
	const step, lastCounter, shortBlock = 4, 12, blockWords - 4
	words, counter := binary.LittleEndian.Uint32(state[countersAt+4:]), binary.LittleEndian.Uint32(state[countersAt+8:])
	if words != blockWords && words != shortBlock || counter > lastCounter {
		return false
	}
	generator := mathrand.NewChaCha8([goSeedSize]byte(state[seedAt:]))
	for range counter / step * blockWords {
		generator.Uint64()
	}
	for word := range shortBlock {
		if generator.Uint64() != binary.LittleEndian.Uint64(state[word*8:]) {
			return false
		}
	}
	return true
}

// reseed replaces the seed, and the output that is waiting to be used.
func reseed(state []byte) {
	rand.Read(state[:countersAt])
}
