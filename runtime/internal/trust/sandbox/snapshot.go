package sandbox

import (
	"bytes"
	"fmt"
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
