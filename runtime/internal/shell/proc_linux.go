package shell

import (
	"context"
	"os"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// sample calls look once in each sampleInterval, until ctx ends.
func sample(ctx context.Context, look func()) {
	tick := time.NewTicker(sampleInterval)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			look()
		}
	}
}

// processesIn lists the process ids in a sandbox's /proc.
func processesIn(proc *os.File) []string {
	return slices.DeleteFunc(namesIn(proc, "."), func(name string) bool {
		_, err := strconv.Atoi(name)
		return err != nil
	})
}

// namesIn lists a folder of /proc. It ignores errors, since a process may exit at any time.
func namesIn(proc *os.File, name string) []string {
	fd, err := unix.Openat(int(proc.Fd()), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	names, _ := dir.Readdirnames(0)
	return names
}
