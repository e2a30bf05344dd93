package postgres

import "syscall"

// inheritedHome reaches the cluster's home through the descriptor that the
// server inherits, so the directories above it can stay closed to its account.
const inheritedHome = "/proc/self/fd/3"

// stopWithParent shuts the server down when the host is killed.
func stopWithParent(attributes *syscall.SysProcAttr) {
	attributes.Pdeathsig = syscall.SIGINT
}
