//go:build !linux

package sandbox

import "os"

func anonymousFile() (*os.File, error) {
	file, err := os.CreateTemp("", "bulkhead-snapshot-")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// writtenPages is not available on this system, so memories are never reused.
func writtenPages([]byte) []int { return nil }

func yieldCPU() {}
