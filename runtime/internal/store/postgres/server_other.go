//go:build !linux

package postgres

import "syscall"

// inheritedHome is empty, since only Linux can reach a directory through a file descriptor's path.
const inheritedHome = ""

// stopWithParent does nothing here; the next start stops a server that was left behind.
func stopWithParent(*syscall.SysProcAttr) {}
