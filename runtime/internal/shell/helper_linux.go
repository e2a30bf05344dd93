package shell

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Child is the helper's main function. It never returns.
func Child() {
	var err error
	if plan := os.Getenv(stageEnv); plan != "" {
		err = runStage(plan)
	} else {
		err = execBash()
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// commandMessage is the host's only message to the helper: a script that sets the
// limits, and the command. Bash sets them because the Go runtime could not run within them.
func commandMessage(command string, limits Limits) []byte {
	return fmt.Appendf(nil, `ulimit -c 0 -u %d -d %d -f %d && exec -a bash %s -c "$1"`+"\x00%s",
		limits.Processes, 2*limits.Memory>>10, (limits.FileSize+1023)>>10, bash, command)
}

func execBash() error {
	// In a new sandbox the helper is process 2. Anywhere else it would run the command unconfined.
	if os.Getppid() != 1 || os.Getpid() != 2 {
		return errors.New("this command is for the host's own use")
	}
	if err := sendHandles(); err != nil {
		return err
	}
	message := make([]byte, 2*maxCommand)
	n, _, _, _, err := unix.Recvmsg(controlFD, message, nil, 0)
	for errors.Is(err, unix.EINTR) {
		n, _, _, _, err = unix.Recvmsg(controlFD, message, nil, 0)
	}
	if err != nil || n == 0 {
		return errors.New("the host sent no command")
	}
	script, command, _ := strings.Cut(string(message[:n]), "\x00")
	// When the machine runs short of memory, the kernel should kill the command before the host.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	// An inherited directory descriptor would give access to files outside the mounts.
	open, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		return err
	}
	for _, entry := range open {
		if fd, err := strconv.Atoi(entry.Name()); err == nil && fd > 2 {
			unix.CloseOnExec(fd)
		}
	}
	return syscall.Exec(bash, []string{"bash", "-c", script, "bash", command}, environment())
}

// sendHandles passes the proxy's listener, /proc and a pidfd to the host. See receiveHandles.
func sendHandles() error {
	listener, err := net.Listen("tcp4", proxyAddress)
	if err != nil {
		return err
	}
	defer listener.Close()
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return err
	}
	defer socket.Close()
	proc, err := unix.Open("/proc", unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	pid1, err := unix.PidfdOpen(1, 0)
	if err != nil {
		return fmt.Errorf("pidfd_open, which needs Linux 5.3: %w", err)
	}
	return unix.Sendmsg(controlFD, []byte{0}, unix.UnixRights(int(socket.Fd()), proc, pid1), nil, 0)
}

const stageEnv = "BULKHEAD_SHELL_STAGE"

// stage describes an extra step before bubblewrap when the host runs as root.
// Bubblewrap resolves the path of each directory, even an open one, and the account
// may not enter the data directory. So the helper first binds the directories where
// the account can reach them, in its own mount namespace, and then drops root.
type stage struct {
	Account     account
	Directories int
	Bubblewrap  []string
}

func (s *Shell) stagedCommand(bubblewrap []string, directories int) (*exec.Cmd, error) {
	a, err := unprivilegedAccount()
	if err != nil {
		return nil, err
	}
	plan, err := json.Marshal(stage{Account: a, Directories: directories, Bubblewrap: bubblewrap})
	if err != nil {
		return nil, err
	}
	uids, uidErr := identityMap("/proc/self/uid_map")
	gids, gidErr := identityMap("/proc/self/gid_map")
	cmd := exec.Command(helperPath, s.helper[1:]...)
	cmd.Env = []string{stageEnv + "=" + string(plan)}
	// With a user namespace this needs no CAP_SYS_ADMIN, and no mount can propagate back to the host.
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: uids, GidMappings: gids, GidMappingsEnableSetgroups: true,
	}
	return cmd, errors.Join(uidErr, gidErr)
}

// identityMap maps every id that this process has to itself.
func identityMap(path string) (ids []syscall.SysProcIDMap, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(text)) {
		var first, outside, count int
		if _, err := fmt.Sscan(line, &first, &outside, &count); err != nil {
			return nil, err
		}
		ids = append(ids, syscall.SysProcIDMap{ContainerID: first, HostID: first, Size: count})
	}
	return ids, nil
}

func runStage(plan string) error {
	var st stage
	if err := json.Unmarshal([]byte(plan), &st); err != nil {
		return err
	}
	// Open every directory first, since the staging mount on /tmp may hide their paths.
	sources := make([]int, st.Directories)
	for i := range sources {
		var err error
		if sources[i], err = reopen(firstDirFD + i); err != nil {
			return err
		}
	}
	if err := unix.Mount("stage", "/tmp", "tmpfs", 0, "mode=0755"); err != nil {
		return fmt.Errorf("mount a staging area: %w", err)
	}
	for i, source := range sources {
		if err := rebind(source, firstDirFD+i); err != nil {
			return fmt.Errorf("bind a directory: %w", err)
		}
	}
	if err := errors.Join(syscall.Setgroups(nil), syscall.Setgid(st.Account.GID), syscall.Setuid(st.Account.UID)); err != nil {
		return fmt.Errorf("stop being root: %w", err)
	}
	return syscall.Exec(st.Bubblewrap[0], st.Bubblewrap, nil)
}

// reopen finds the same directory in this mount namespace, as a descriptor from another cannot be bound.
func reopen(fd int) (int, error) {
	path, err := os.Readlink(fdPath(fd))
	if err != nil {
		return 0, err
	}
	var given, found unix.Stat_t
	again, err := unix.Open(path, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil || unix.Fstat(fd, &given) != nil || unix.Fstat(again, &found) != nil ||
		given.Dev != found.Dev || given.Ino != found.Ino {
		return 0, errors.New("a directory to mount was removed or replaced")
	}
	return again, nil
}

// rebind mounts source in the staging area, and makes fd refer to it there.
func rebind(source, fd int) error {
	at := "/tmp/" + strconv.Itoa(fd)
	if err := os.Mkdir(at, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(fdPath(source), at, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	bound, err := unix.Open(at, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	return unix.Dup3(bound, fd, 0)
}
