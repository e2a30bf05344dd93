package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/browsertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// binary is the path of bulkhead, which TestMain builds.
var binary string

func TestMain(m *testing.M) {
	host.RunChild()
	dir, err := os.MkdirTemp("", "bulkhead-command-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "bulkhead")
	if log, err := exec.Command("go", "build", "-ldflags", "-s -w -X main.version=v1.0.0", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, log))
	}
	defer browsertest.Close()
	hosttest.Main(m)
}

// command prepares a program that inherits none of Bulkhead's environment variables.
func command(program string, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = slices.Concat(slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "BULKHEAD_") || strings.HasPrefix(entry, "DATABASE_URL=")
	}), []string{"BULKHEAD_CACHE=" + hosttest.CacheDir()}, env)
	return cmd
}

// run runs a command to its end, and returns all that it printed.
func run(t *testing.T, succeeds bool, env []string, args ...string) string {
	t.Helper()
	output, err := command(binary, env, args...).CombinedOutput()
	if (err == nil) != succeeds {
		t.Fatalf("bulkhead %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

func wantText(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(output, text) {
			t.Errorf("%q is missing from:\n%s", text, output)
		}
	}
}

// process is a running `bulkhead serve`.
type process struct {
	*hosttest.Client
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func (p *process) output() string {
	data, _ := os.ReadFile(p.log)
	return string(data)
}

// env returns the variables with which a command calls this host. The stray slash and newline must be tolerated.
func (p *process) env() []string {
	return []string{"BULKHEAD_URL=" + p.URL + "/", "BULKHEAD_TOKEN=" + hosttest.AdminToken + "\n"}
}

func (p *process) signal(signal syscall.Signal) {
	_ = p.cmd.Process.Signal(signal) // It may have ended already.
	<-p.exited
}

func serve(t *testing.T, data string, args ...string) *process {
	t.Helper()
	return serveBinary(t, binary, data, args...)
}

func serveBinary(t *testing.T, program, data string, args ...string) *process {
	t.Helper()
	return serveWith(t, program, []string{"BULKHEAD_ADMIN_TOKEN=" + hosttest.AdminToken}, data, args...)
}

func serveWith(t *testing.T, program string, env []string, data string, args ...string) *process {
	t.Helper()
	_ = os.Symlink(hosttest.CacheDir(), filepath.Join(data, "cache")) // After a restart it is there already.
	p := &process{log: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	p.cmd = command(program, append(env, "BULKHEAD_LISTEN=127.0.0.1:0"), append([]string{"serve", "--data", data}, args...)...)
	log, err := os.Create(p.log)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr = log, log
	if err := p.cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = p.cmd.Wait() // Tests read ProcessState.
		close(p.exited)
	}()
	t.Cleanup(func() {
		if p.signal(syscall.SIGTERM); t.Failed() {
			t.Logf("the host printed:\n%s", p.output())
		}
	})
	running := regexp.MustCompile(`running at (\S+)\n`)
	testenv.Eventually(t, "the host runs", func() bool { return running.MatchString(p.output()) })
	p.Client = hosttest.NewClient(t, running.FindStringSubmatch(p.output())[1], hosttest.AdminToken)
	return p
}
