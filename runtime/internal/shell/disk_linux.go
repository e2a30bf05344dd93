package shell

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// auditArch names the system call conventions that the filter knows. All are little-endian.
var auditArch = map[string]uint32{
	"amd64": unix.AUDIT_ARCH_X86_64, "arm64": unix.AUDIT_ARCH_AARCH64, "riscv64": unix.AUDIT_ARCH_RISCV64,
	"386": unix.AUDIT_ARCH_I386, "arm": unix.AUDIT_ARCH_ARM,
}

// seccompFilter returns a program that refuses every way to preallocate disk space. Preallocation ignores the limit
// on a file's size, and can fill a disk between two checks. Programs then write their zeros, as on other file systems that lack it.
func seccompFilter() (string, error) {
	arch, known := auditArch[runtime.GOARCH]
	if !known {
		return "", fmt.Errorf("it has no system call filter for %s", runtime.GOARCH)
	}
	// The offsets in the kernel's struct seccomp_data.
	const numberAt, archAt, secondArgumentAt = 0, 4, 24
	const x32Calls = 0x40000000
	load := func(offset uint32) bpf.Instruction { return bpf.LoadAbsolute{Off: offset, Size: 4} }
	var program []bpf.Instruction
	refuseIf := func(test bpf.JumpTest, value uint32, errno unix.Errno) {
		program = append(program, bpf.JumpIf{Cond: test, Val: value, SkipFalse: 1}, bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	allow := bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}

	// Another convention has other numbers for the same calls.
	program = append(program, load(archAt))
	refuseIf(bpf.JumpNotEqual, arch, unix.ENOSYS)
	program = append(program, load(numberAt))
	refuseIf(bpf.JumpGreaterOrEqual, x32Calls, unix.ENOSYS)
	refuseIf(bpf.JumpEqual, unix.SYS_FALLOCATE, unix.EOPNOTSUPP)
	// The operations of io_uring, which include fallocate, pass no filter.
	refuseIf(bpf.JumpEqual, unix.SYS_IO_URING_SETUP, unix.ENOSYS)
	// The ioctls that reserve space are 40, 42 and 57 of the type 'X', whatever their size and direction.
	program = append(program, bpf.JumpIf{Cond: bpf.JumpEqual, Val: unix.SYS_IOCTL, SkipTrue: 1}, allow,
		load(secondArgumentAt), bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: 0xffff})
	for _, request := range []uint32{40, 42, 57} {
		refuseIf(bpf.JumpEqual, 'X'<<8|request, unix.EOPNOTSUPP)
	}
	raw, err := bpf.Assemble(append(program, allow))
	if err != nil {
		return "", err
	}
	encoded, err := binary.Append(nil, binary.LittleEndian, raw)
	return string(encoded), err
}

// reportDeleted calls the job's OnDeleted until ctx ends.
func reportDeleted(ctx context.Context, proc *os.File, job Job) {
	var workspace unix.Stat_t
	if unix.Fstat(int(job.Workspace.Fd()), &workspace) != nil {
		return
	}
	sample(ctx, func() {
		var bytes int64
		seen := map[uint64]bool{}
		for _, pid := range processesIn(proc) {
			for _, fd := range namesIn(proc, pid+"/fd") {
				var file unix.Stat_t
				err := unix.Fstatat(int(proc.Fd()), pid+"/fd/"+fd, &file, 0)
				if err == nil && file.Nlink == 0 && file.Dev == workspace.Dev && !seen[file.Ino] {
					seen[file.Ino] = true
					bytes += file.Blocks * 512
				}
			}
		}
		job.OnDeleted(bytes)
	})
}
