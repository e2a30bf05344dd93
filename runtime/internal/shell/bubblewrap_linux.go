package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The descriptors that bubblewrap starts with. The job's directories follow, then etcFiles and the seccomp filter.
const (
	controlFD = 3 + iota
	helperFD
	firstDirFD
)

const (
	bash         = "/bin/bash"
	proxyAddress = "127.0.0.1:3128"
	sandboxID    = "1000"
)

var helperPath = fdPath(helperFD)

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// etcFiles replace the machine's own. Programs need them to look up their user and localhost.
var etcFiles = map[string]string{
	"/etc/passwd": "agent:x:" + sandboxID + ":" + sandboxID + "::/tmp:" + bash + "\n",
	"/etc/group":  "agent:x:" + sandboxID + ":\n",
	"/etc/hosts":  "127.0.0.1 localhost sandbox\n::1 localhost\n",
}

func environment() []string {
	const proxy, direct = "http://" + proxyAddress, "localhost,127.0.0.1,::1"
	return []string{
		"PATH=/usr/local/bin:/usr/bin:/bin", "HOME=/tmp", "USER=agent", "LANG=C.UTF-8", "TERM=dumb",
		"http_proxy=" + proxy, "https_proxy=" + proxy, "HTTP_PROXY=" + proxy, "HTTPS_PROXY=" + proxy,
		// This loopback is the sandbox's own, where a command may run a server.
		"no_proxy=" + direct, "NO_PROXY=" + direct,
	}
}

// start starts bubblewrap with the helper inside.
func (s *Shell) start(job Job, limits Limits, control *os.File, out *output) (*exec.Cmd, error) {
	bwrap, err := findBubblewrap()
	if err != nil {
		return nil, err
	}
	args := append(isolation(limits), "--chdir", workspacePath)
	for _, at := range visiblePaths(s.private) {
		args = append(args, "--tmpfs", at, "--remount-ro", at)
	}
	files := []*os.File{control, s.binary}
	pass := func(option string, file *os.File, at string) {
		args = append(args, option, strconv.Itoa(controlFD+len(files)), at)
		files = append(files, file)
	}
	for _, mount := range job.directories() {
		if mount.Writable {
			pass("--bind-fd", mount.Dir, mount.At)
		} else {
			pass("--ro-bind-fd", mount.Dir, mount.At)
		}
	}
	for at, text := range etcFiles {
		file, err := memoryFile(text)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		pass("--file", file, at)
	}
	program, err := seccompFilter()
	if err != nil {
		return nil, err
	}
	filter, err := memoryFile(program)
	if err != nil {
		return nil, err
	}
	defer filter.Close()
	args, files = append(args, "--seccomp", strconv.Itoa(controlFD+len(files))), append(files, filter)
	// /dev and / are in memory with no size limit, so they must be read-only.
	args = append(args, "--remount-ro", "/dev", "--remount-ro", "/", "--", helperPath)
	cmd := exec.Command(bwrap, append(args, s.helper[1:]...)...)
	cmd.Env = []string{}
	if os.Geteuid() == 0 {
		if cmd, err = s.stagedCommand(cmd.Args, len(job.directories())); err != nil {
			return nil, err
		}
	}
	cmd.Dir, cmd.ExtraFiles, cmd.Stdout, cmd.Stderr = "/", files, out, out
	cmd.WaitDelay = exitTimeout
	return cmd, cmd.Start()
}

func isolation(limits Limits) []string {
	args := []string{
		"--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try",
		"--disable-userns", "--new-session", "--die-with-parent", "--clearenv",
		"--uid", sandboxID, "--gid", sandboxID, "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev",
	}
	for _, at := range systemPaths() {
		args = append(args, "--ro-bind", at, at)
	}
	for _, at := range tempPaths {
		args = append(args, "--size", fmt.Sprint(limits.Temp), "--tmpfs", at)
	}
	return args
}

// visiblePaths returns every path at which the system mounts would expose one of the directories.
func visiblePaths(directories []string) (paths []string) {
	for _, directory := range directories {
		directory, _ = filepath.Abs(directory)
		directory, err := filepath.EvalSymlinks(directory)
		if err != nil {
			continue
		}
		for _, at := range systemPaths() {
			source, err := filepath.EvalSymlinks(at)
			if rest, inside := strings.CutPrefix(directory, source+"/"); err == nil && inside {
				paths = append(paths, filepath.Join(at, rest))
			}
		}
	}
	return paths
}

func memoryFile(text string) (*os.File, error) {
	fd, err := unix.MemfdCreate("etc", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "etc")
	if _, err := file.WriteAt([]byte(text), 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

const probeTimeout = 30 * time.Second

func findBubblewrap() (string, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return "", errors.New("the program bwrap is missing; install the package bubblewrap, as with `apt-get install bubblewrap`")
	}
	return path, nil
}

func (s *Shell) probe() error {
	if s.binaryErr != nil {
		return fmt.Errorf("cannot open its helper: %w", s.binaryErr)
	}
	if _, err := findBubblewrap(); err != nil {
		return err
	}
	if _, err := os.Stat(bash); err != nil {
		return fmt.Errorf("the program %s is missing; install the package bash", bash)
	}
	name, err := os.MkdirTemp("", "bulkhead-shell-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(name)
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := s.Chown(dir); err != nil {
		return err
	}
	result, err := s.run(context.Background(), Job{Command: ": >probe", Workspace: dir}, Limits{Time: probeTimeout}.withDefaults())
	if err != nil {
		return fmt.Errorf("%w%s", err, fixHint(err.Error()))
	}
	if result.ExitCode != 0 {
		return fmt.Errorf("a test command ended with status %d: %s", result.ExitCode, strings.TrimSpace(result.Output+" "+result.Stopped))
	}
	return nil
}

// fixHint suggests a fix for an error from bubblewrap or the kernel.
func fixHint(message string) string {
	switch {
	case strings.Contains(message, "useradd"):
		return ""
	case strings.Contains(message, "Unknown option"):
		return "; install bubblewrap 0.10 or later, or your distribution's updated package"
	case strings.Contains(message, "execvp"):
		return "; let every user execute the host's binary, with chmod a+rx"
	}
	return "; the kernel must allow unprivileged user namespaces: see the sysctls user.max_user_namespaces, " +
		"kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, " +
		"and in a container, its seccomp and AppArmor profiles and its masked /proc paths"
}
