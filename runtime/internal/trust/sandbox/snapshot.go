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

// snapshot is an instance's state right after it started, before it served any connection. Later
// instances map its memory copy-on-write instead of running the start code. It never leaves this
// process, so a monotonic clock reading in it is never in the future.
type snapshot struct {
	image   *os.File
	content []byte // the image, mapped for reading
	size    int64
	globals map[string]uint64
	// generators holds the addresses of the random generators, which each copy reseeds.
	generators []int
	printed    []string
	spares     chan []byte
}

// startEffects records what a starting guest did outside its own memory and globals.
type startEffects struct {
	randomBytes int
	closedFile  bool
}

// takeSnapshot returns nil if copies of the guest would differ from freshly started instances, or
// if the image cannot be stored.
func (in *instance) takeSnapshot(printed []string) *snapshot {
	m, content := in.pool.module, in.memory.mapping[:in.memory.size]
	if m.metered.HiddenState || in.startEffects.closedFile || len(content) == 0 {
		return nil
	}
	generators, reseedable := findGenerators(content, in.startEffects.randomBytes)
	if !reseedable {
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

// writeImage writes a sparse file, since most of a memory is zeros.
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

// mapInto maps the image copy-on-write over a memory's reserved address space.
func (s *snapshot) mapInto(m *memory) error {
	start := unsafe.Pointer(unsafe.SliceData(m.mapping))
	_, err := unix.MmapPtr(int(s.image.Fd()), 0, start, uintptr(s.size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_FIXED)
	if err != nil {
		return fmt.Errorf("%w: map a snapshot: %w", ErrBusy, err)
	}
	m.size = s.size
	return nil
}

// restore sets the state that is not in the image. It replaces running the guest's start code.
func (s *snapshot) restore(in *instance, guest api.Module) {
	// The pages are already mapped. Grow only updates wazero's record of the size.
	guest.Memory().Grow(uint32((s.size - in.pool.module.metered.InitialMemory) / wasmPage))
	for name, value := range s.globals {
		guest.ExportedGlobal(name).(api.MutableGlobal).Set(value)
	}
	for _, address := range s.generators {
		reseed(in.memory.mapping[address:])
	}
	for _, line := range s.printed {
		in.print(line)
	}
}

// Page faults are most of the cost of a new instance. So a snapshot keeps a few lightly used
// memories for reuse, with every written page reset to the image.
const (
	maxSpares       = 4
	maxSpareWritten = 1 << 20
)

// recycle resets and keeps the memory of a closed guest, if few of its pages were written.
func (s *snapshot) recycle(m *memory) {
	if len(s.spares) == maxSpares || m.size < s.size {
		return
	}
	// Write to the first page as a test: if the kernel does not list it, its list cannot be trusted.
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

// close must be called after every instance has been discarded.
func (s *snapshot) close() {
	for spare := (memory{}); s.reuse(&spare); {
		spare.unmap()
	}
	_ = unix.Munmap(s.content) // fails only for what was never mapped
	s.image.Close()
}

// Copies of a snapshot must not share random numbers. Go's runtime reads one seed at startup and
// keeps two ChaCha8 generators, which feed math/rand among others. Each consists of a block of
// output, its seed, and three counters. The sandbox finds and reseeds both. Any other guest that
// reads random bytes at startup gets no snapshot.
const (
	goSeedSize   = 32
	goGenerators = 2

	blockWords    = 32
	seedAt        = blockWords * 8
	countersAt    = seedAt + goSeedSize
	generatorSize = countersAt + 3*4
)

// findGenerators locates Go's generators in memory. It reports whether reseeding them replaces all
// the random bytes that the guest has read.
func findGenerators(memory []byte, randomBytes int) (addresses []int, reseedable bool) {
	if randomBytes != goSeedSize {
		return nil, randomBytes == 0
	}
	for at := 0; at+generatorSize <= len(memory) && len(addresses) <= goGenerators; at += 8 {
		if isGenerator(memory[at:]) {
			addresses = append(addresses, at)
		}
	}
	return addresses, len(addresses) == goGenerators
}

// isGenerator recomputes the block from the seed, so other data cannot be mistaken for a generator.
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
