package shell

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func (s *Shell) run(parent context.Context, job Job, limits Limits) (Result, error) {
	// Bubblewrap dies with the thread that started it, so this goroutine must keep its thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	timed, cancel := context.WithTimeoutCause(parent, limits.Time, limitReached("time", limits.Time))
	defer cancel()
	ctx, stop := context.WithCancelCause(timed)
	defer stop(nil)

	control, childEnd, err := controlPair()
	if err != nil {
		return Result{}, err
	}
	defer control.Close()
	out := &output{limits: limits, stop: stop}
	cmd, err := s.start(job, limits, childEnd, out)
	childEnd.Close()
	if err != nil {
		return Result{}, fmt.Errorf("the sandbox did not start: %w", err)
	}
	defer context.AfterFunc(ctx, func() {
		control.Close()
		_ = cmd.Process.Kill()
	})()

	var result Result
	var work sync.WaitGroup
	inside, startErr := receiveHandles(control)
	if startErr == nil {
		work.Go(func() { result.Refused = serveProxy(ctx, inside.listener, job.Dial, limits.Connections) })
		work.Go(func() { inside.watch(ctx, limits, stop) })
		if job.OnDeleted != nil {
			work.Go(func() { reportDeleted(ctx, inside.proc, job) })
		}
		_, startErr = control.Write(commandMessage(job.Command, limits))
	}
	if startErr != nil {
		stop(startErr)
	}
	waitErr := cmd.Wait()
	stop(nil)
	work.Wait()
	if inside != nil {
		inside.proc.Close()
	}
	if cmd.ProcessState == nil {
		return Result{}, waitErr
	}

	result.Output, result.Truncated = out.text()
	result.ExitCode = exitCode(cmd.ProcessState)
	limit, limited := errors.AsType[limitError](context.Cause(ctx))
	switch {
	case parent.Err() != nil:
		return result, parent.Err()
	case limited:
		result.Stopped = string(limit)
	case startErr != nil:
		firstLine, _, _ := strings.Cut(result.Output, "\n")
		return Result{}, fmt.Errorf("the sandbox did not start: %s", cmp.Or(firstLine, startErr.Error()))
	case result.ReachedFileSize():
		result.Stopped = string(limitReached("file size", FormatSize(limits.FileSize)))
	}
	return result, nil
}

func controlPair() (hostEnd *net.UnixConn, childEnd *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	file, childEnd := os.NewFile(uintptr(fds[0]), "control"), os.NewFile(uintptr(fds[1]), "control")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		childEnd.Close()
		return nil, nil, err
	}
	return conn.(*net.UnixConn), childEnd, nil
}

// exitCode follows bash's convention for a process that a signal ended.
func exitCode(state *os.ProcessState) int {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

const (
	sampleInterval = 100 * time.Millisecond
	// exitTimeout bounds the wait for killed processes, which a stuck disk can hold up.
	exitTimeout = 5 * time.Second
)

// handles let the host control a sandbox. The helper sends them before any command runs.
type handles struct {
	listener net.Listener
	// proc is the sandbox's /proc, which lists only its own processes.
	proc *os.File
	// pid1 is a pidfd for process 1. Killing it kills every process in the sandbox.
	pid1 *os.File
}

func receiveHandles(control *net.UnixConn) (*handles, error) {
	rights := make([]byte, unix.CmsgSpace(3*4))
	_, n, _, _, err := control.ReadMsgUnix(make([]byte, 1), rights)
	if err != nil {
		return nil, err
	}
	var fds []int
	if messages, _ := unix.ParseSocketControlMessage(rights[:n]); len(messages) == 1 {
		fds, _ = unix.ParseUnixRights(&messages[0])
	}
	if len(fds) != 3 {
		for _, fd := range fds {
			unix.Close(fd)
		}
		return nil, errors.New("its helper did not answer")
	}
	socket := os.NewFile(uintptr(fds[0]), "proxy")
	defer socket.Close()
	h := &handles{proc: os.NewFile(uintptr(fds[1]), "proc"), pid1: os.NewFile(uintptr(fds[2]), "pidfd")}
	if h.listener, err = net.FileListener(socket); err != nil {
		h.kill()
		h.proc.Close()
		return nil, err
	}
	return h, nil
}

// watch stops a run that reaches a limit, and kills its processes when ctx ends. Rlimits
// are not enough: they do not sum memory across processes, and bash keeps retrying a failed fork.
func (h *handles) watch(ctx context.Context, limits Limits, stop func(error)) {
	defer h.kill()
	sample(ctx, func() {
		switch threads, memory := h.usage(); {
		case threads >= int64(limits.Processes):
			stop(limitReached("process", limits.Processes))
		case memory > limits.Memory:
			stop(limitReached("memory", FormatSize(limits.Memory)))
		}
	})
}

// usage sums over the sandbox's processes. It ignores read errors, since a process may exit at any time.
func (h *handles) usage() (threads, memory int64) {
	for _, name := range processesIn(h.proc) {
		fd, err := unix.Openat(int(h.proc.Fd()), name+"/status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			continue
		}
		file := os.NewFile(uintptr(fd), "status")
		status, _ := io.ReadAll(file)
		file.Close()
		threads += statusField(status, "Threads")
		memory += (statusField(status, "RssAnon") + statusField(status, "RssShmem") + statusField(status, "VmSwap")) << 10
	}
	return threads, memory
}

func statusField(status []byte, name string) int64 {
	_, rest, _ := strings.Cut(string(status), "\n"+name+":")
	line, _, _ := strings.Cut(rest, "\n")
	n, _ := strconv.ParseInt(strings.TrimSpace(strings.TrimSuffix(line, "kB")), 10, 64)
	return n
}

// kill ends every process in the sandbox, and waits until they are gone.
func (h *handles) kill() {
	defer h.pid1.Close()
	fd := int(h.pid1.Fd())
	_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
	for {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(exitTimeout.Milliseconds()))
		if !errors.Is(err, unix.EINTR) {
			return
		}
	}
}
