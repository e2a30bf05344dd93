package sandbox

import (
	"encoding/binary"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

func anonymousFile() (*os.File, error) {
	const name = "bulkhead-snapshot"
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

var pageMap = sync.OnceValues(func() (*os.File, error) { return os.Open("/proc/self/pagemap") })

// writtenPages returns the offset of each page of a private mapping that may
// differ from its file, or nil if it cannot tell.
func writtenPages(mapping []byte) (offsets []int) {
	const entrySize, present, swapped, ofFile = 8, 1 << 63, 1 << 62, 1 << 61
	file, err := pageMap()
	if err != nil {
		return nil
	}
	pageSize := os.Getpagesize()
	first := uintptr(unsafe.Pointer(unsafe.SliceData(mapping))) / uintptr(pageSize)
	entries := make([]byte, len(mapping)/pageSize*entrySize)
	if _, err := file.ReadAt(entries, int64(first)*entrySize); err != nil {
		return nil
	}
	for page := range len(entries) / entrySize {
		if entry := binary.NativeEndian.Uint64(entries[page*entrySize:]); entry&swapped != 0 || entry&(present|ofFile) == present {
			offsets = append(offsets, page*pageSize)
		}
	}
	return offsets
}

// yieldCPU lets a thread run that the kernel has queued behind this one.
func yieldCPU() {
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // it cannot fail
}
