package shell_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var helper = []string{os.Args[0], "shell-child"}

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == helper[1] {
		shell.Child()
	}
	os.Exit(m.Run())
}

type fixture struct {
	*shell.Shell
	t *testing.T
	// data is private to the host, as the data directory is.
	data string
	job  shell.Job
}

func setup(t *testing.T, limits shell.Limits) *fixture {
	testenv.Program(t, "bwrap")
	f := &fixture{Shell: shell.New(shell.Config{Limits: limits, Helper: helper}), t: t, data: t.TempDir()}
	testenv.Check(t, os.Chmod(f.data, 0o700))
	f.job.Workspace = f.dir("workspace")
	return f
}

func (f *fixture) dir(name string) *os.File {
	testenv.Check(f.t, os.Mkdir(filepath.Join(f.data, name), 0o700))
	dir, err := os.Open(filepath.Join(f.data, name))
	testenv.Check(f.t, err)
	f.t.Cleanup(func() { dir.Close() })
	testenv.Check(f.t, f.Chown(dir))
	return dir
}

func (f *fixture) run(command string) shell.Result {
	f.t.Helper()
	job := f.job
	job.Command = command
	result, err := f.Run(f.t.Context(), job)
	testenv.Check(f.t, err)
	return result
}

func (f *fixture) checkOutput(command, want string) {
	f.t.Helper()
	if got := f.run(command); strings.TrimSpace(got.Output) != want {
		f.t.Errorf("%s\ngave %+v\nwant %q", command, got, want)
	}
}

func (f *fixture) exists(name string) bool {
	_, err := os.Stat(filepath.Join(f.data, name))
	return err == nil
}

// background starts the command, and waits until it has made the file "ready". The returned function cancels it.
func (f *fixture) background(command string) (end func() error) {
	ctx, cancel := context.WithCancel(f.t.Context())
	done, job := make(chan error, 1), f.job
	job.Command = command
	go func() {
		_, err := f.Run(ctx, job)
		done <- err
	}()
	testenv.Eventually(f.t, "the command is ready", func() bool { return f.exists("workspace/ready") })
	return func() error {
		cancel()
		return <-done
	}
}

// locked says whether some process holds the lock on the workspace's file "lock".
func (f *fixture) locked() bool {
	file, err := os.Open(filepath.Join(f.data, "workspace/lock"))
	testenv.Check(f.t, err)
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil
}

func TestACommandRuns(t *testing.T) {
	f := setup(t, shell.Limits{})
	got := f.run(`pwd; whoami >&2; cat; printf 'é\0\377' ; echo a b | awk '{print $2}'; exit 3`)
	if got.Output != "/workspace\nagent\né??b\n" || got.ExitCode != 3 || got.Truncated || got.Stopped != "" {
		t.Errorf("%+v", got)
	}
	f.checkOutput(": "+strings.Repeat("x", 119<<10)+"; echo long", "long")
	f.checkOutput("", "")
}

func TestTheHostAndTheShellEditEachOthersFiles(t *testing.T) {
	f := setup(t, shell.Limits{})
	file, err := os.OpenFile(filepath.Join(f.data, "workspace/note"), os.O_CREATE|os.O_WRONLY, 0o600)
	testenv.Check(t, err)
	testenv.Check(t, errors.Join(f.Chown(file), file.Close()))
	f.checkOutput("echo edited >>note && cp note made && cat made", "edited")
	info, err := os.Stat(filepath.Join(f.data, "workspace/made"))
	testenv.Check(t, err)
	if owner := info.Sys().(*syscall.Stat_t); owner.Uid == 0 || owner.Gid == 0 {
		t.Error("the command ran as root")
	}
	if info, err := os.Stat(f.data); err != nil || info.Mode().Perm() != 0o700 {
		t.Error("the data directory was opened up", err)
	}
}

func TestTheShellSeesNothingOfTheHost(t *testing.T) {
	t.Setenv("HOST_SECRET", "hunter2")
	f := setup(t, shell.Limits{})
	f.dir("other")
	f.dir("postgres")
	testenv.Check(t, os.WriteFile(filepath.Join(f.data, "master.key"), []byte("hunter2"), 0o644))
	f.checkOutput("find / -maxdepth 4 -name master.key 2>/dev/null", "")
	f.checkOutput("ls -d "+f.data+" "+f.data+"/postgres ../other /root /home /var /run /sys /etc/shadow /etc/ssl/private 2>/dev/null", "")
	f.checkOutput("cat /proc/[0-9]*/environ | grep -ac -e hunter2 -e BULKHEAD", "0")
	f.checkOutput("echo /proc/[0-9]*", "/proc/1 /proc/2")
	f.checkOutput("ls /proc/2/fd; true", "0\n1\n2")
	f.checkOutput("readlink /proc/1/fd/* | grep ^/", "/dev/null")
	f.checkOutput("for d in / /usr /etc /dev; do touch $d/x 2>/dev/null && echo $d; done", "")
	f.checkOutput("grep -e CapEff -e NoNewPrivs /proc/self/status", "CapEff:\t0000000000000000\nNoNewPrivs:\t1")
	f.checkOutput("unshare --user true 2>/dev/null; echo $?", "1")
	f.checkOutput("tail -n +3 /proc/net/dev | cut -d: -f1 | grep -c -e eth -e en", "0")
	for _, kind := range []string{"net", "ipc", "uts", "pid", "mnt", "user"} {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		testenv.Check(t, err)
		if theirs := f.run("readlink /proc/self/ns/" + kind).Output; !strings.HasPrefix(theirs, kind) || theirs == ours+"\n" {
			t.Errorf("its %s namespace is %q", kind, theirs)
		}
	}
	f.checkOutput("touch /tmp/left", "")
	f.checkOutput("ls -A /tmp", "")
}

func TestAPrivateDirectoryAmongTheSystemsIsCovered(t *testing.T) {
	f := setup(t, shell.Limits{})
	const look = "ls -A /usr/share | head -1 | wc -l; touch /usr/share/x 2>/dev/null; echo $?"
	f.checkOutput(look, "1\n1")
	f.Shell = shell.New(shell.Config{Helper: helper, Private: []string{f.data, "/usr/share"}})
	f.checkOutput(look, "0\n1")
}

func TestEnforcementTellsTheTruth(t *testing.T) {
	f := setup(t, shell.Limits{})
	for _, mount := range f.Enforcement().Mounts {
		f.checkOutput(fmt.Sprintf("[ -e %[1]s ] && if [ -w %[1]s ]; then echo true; else echo false; fi", mount.At), fmt.Sprint(mount.Writable))
	}
	f.checkOutput("ulimit -u", fmt.Sprint(f.Enforcement().Processes))
}

func TestMounts(t *testing.T) {
	f := setup(t, shell.Limits{})
	f.job.Mounts = []shell.Mount{{Dir: f.dir("plugins"), At: "/plugins", Writable: true}, {Dir: f.dir("home"), At: "/home/operator"}}
	f.run("touch /plugins/a /home/operator/a")
	if !f.exists("plugins/a") || f.exists("home/a") {
		t.Error("only the writable mount must take a file")
	}
	for _, at := range []string{"", "/", "plugins", "/a/../usr", "/usr/local", "/workspace", "/workspace/in", "/etc"} {
		f.job.Mounts[0].At = at
		if _, err := f.Run(t.Context(), f.job); err == nil || !strings.Contains(err.Error(), "cannot mount") {
			t.Errorf("at %q: %v", at, err)
		}
	}
}

func TestASymlinkSwappedInDoesNotRedirectTheMount(t *testing.T) {
	f := setup(t, shell.Limits{})
	f.dir("other")
	testenv.Check(t, os.Rename(filepath.Join(f.data, "workspace"), filepath.Join(f.data, "moved")))
	testenv.Check(t, os.Symlink("other", filepath.Join(f.data, "workspace")))
	f.run("touch made")
	if !f.exists("moved/made") || f.exists("other/made") {
		t.Error("the mount followed the symlink")
	}
	testenv.Check(t, os.RemoveAll(filepath.Join(f.data, "moved")))
	if _, err := f.Run(t.Context(), f.job); err == nil {
		t.Error("a removed workspace was mounted")
	}
}

func TestLimits(t *testing.T) {
	for _, c := range []struct {
		limits        shell.Limits
		command, want string
	}{
		{shell.Limits{Time: time.Second}, "trap '' TERM; while :; do :; done", "time limit of 1s"},
		{shell.Limits{}, "yes", "output limit of 16 MiB"},
		{shell.Limits{Processes: 32}, "for i in {1..200}; do sleep 60 & echo $i; done; wait", "process limit of 32"},
		{shell.Limits{FileSize: 1 << 20}, "head -c 2M /dev/zero >big", "file size limit of 1 MiB"},
		// Each of these is within the limit alone.
		{shell.Limits{Memory: 64 << 20}, "for i in 1 2 3 4; do (head -c 30M /dev/zero; sleep 60) | tail & done; wait", "memory limit of 64 MiB"},
	} {
		t.Run(c.want, func(t *testing.T) {
			got := setup(t, c.limits).run(c.command)
			if !strings.HasSuffix(got.Stopped, c.want) || got.ExitCode == 0 || len(got.Output) > 65<<10 || strings.Contains(got.Output, "\n32\n") {
				t.Errorf("stopped %q, status %d, output %.300q", got.Stopped, got.ExitCode, got.Output)
			}
		})
	}
}

func TestTemporarySpaceIsBounded(t *testing.T) {
	setup(t, shell.Limits{Temp: 1 << 20}).checkOutput(
		"for d in /tmp /dev/shm; do head -c 2M /dev/zero >$d/f 2>/dev/null; stat -c %s $d/f; done", "1048576\n1048576")
}

func TestLongOutputKeepsBothEnds(t *testing.T) {
	got := setup(t, shell.Limits{Output: 8}).run("seq 1000")
	if got.Output != "1\n2\n\n[3885 bytes left out]\n000\n" || !got.Truncated || got.Stopped != "" {
		t.Errorf("%+v", got)
	}
}

func TestRunsDoNotShareTheProcessLimit(t *testing.T) {
	f := setup(t, shell.Limits{Processes: 32})
	const sleeps = "for i in {1..24}; do sleep 60 & done; "
	defer f.background(sleeps + "touch ready; wait")() //nolint:errcheck // It ends by being cancelled.
	f.checkOutput(sleeps+"echo started", "started")
}

const holdLock = "exec 9>lock; flock 9; setsid sleep 110 >/dev/null 2>&1 & touch ready; "

func TestNothingOutlivesTheRun(t *testing.T) {
	f := setup(t, shell.Limits{})
	end := f.background(holdLock + "sleep 60")
	if !f.locked() {
		t.Fatal("the command holds no lock")
	}
	if err := end(); !errors.Is(err, context.Canceled) || f.locked() {
		t.Errorf("after cancelling: %v, locked %v", err, f.locked())
	}
	if f.run(holdLock); f.locked() {
		t.Error("a background process is left")
	}
}

func TestTheSandboxDiesWithTheHost(t *testing.T) {
	f := setup(t, shell.Limits{})
	if path := os.Getenv("CHILD_HOST_WORKSPACE"); path != "" {
		var err error
		f.job.Workspace, err = os.Open(path)
		testenv.Check(t, err)
		f.run(holdLock + "sleep 110")
		return
	}
	host := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	host.Env = append(os.Environ(), "CHILD_HOST_WORKSPACE="+f.job.Workspace.Name(), "TMPDIR="+t.TempDir())
	testenv.Check(t, host.Start())
	testenv.Eventually(t, "the command is ready", func() bool { return f.exists("workspace/ready") })
	testenv.Check(t, host.Process.Kill())
	_ = host.Wait()
	testenv.Eventually(t, "the command is gone", func() bool { return !f.locked() })
}

func TestBadJobsAreExplained(t *testing.T) {
	f := setup(t, shell.Limits{})
	for want, job := range map[string]shell.Job{
		"longer than 120 KiB": {Command: strings.Repeat("x", 121<<10), Workspace: f.job.Workspace},
		"NUL":                 {Command: "a\x00b", Workspace: f.job.Workspace},
		"an open directory":   {Command: "true"},
	} {
		if _, err := f.Run(t.Context(), job); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestWithoutBubblewrapNothingRuns(t *testing.T) {
	f := setup(t, shell.Limits{})
	t.Setenv("PATH", t.TempDir())
	f.job.Command = ": >made"
	_, err := f.Run(t.Context(), f.job)
	if err == nil || !strings.Contains(err.Error(), "install the package bubblewrap") || f.Available() == nil || f.exists("workspace/made") {
		t.Error(err)
	}
}
