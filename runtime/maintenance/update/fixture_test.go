package update_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var client = &http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

type fixture struct {
	t                             *testing.T
	config                        update.Config
	binary, address, release, key string
	// pauseSource blocks the release server while it is locked.
	pauseSource sync.RWMutex
}

func setup(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, binary: filepath.Join(t.TempDir(), "host"), release: t.TempDir()}
	source := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f.pauseSource.RLock()
		defer f.pauseSource.RUnlock()
		http.FileServer(http.Dir(f.release)).ServeHTTP(w, r)
	}))
	t.Cleanup(source.Close)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Check(t, err)
	f.address = free.Addr().String()
	free.Close()
	f.config = update.Config{
		Source: update.Source{URL: source.URL + "/?token=hunter2"}, DataDir: t.TempDir(), ChildArgs: []string{"runner"},
		ReadyURL: "http://" + f.address + "/readyz", Ready: testenv.Timeout, Grace: testenv.Timeout,
	}
	f.config.Source.PublicKey, f.key = update.GenerateKey()
	f.build(f.binary, "1.9.0")
	return f
}

func (f *fixture) build(name, identity string) {
	program, err := os.ReadFile(os.Args[0])
	testenv.Check(f.t, err)
	// A process that another test forks meanwhile would hold the file open, and it could not be executed.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	testenv.Check(f.t, os.WriteFile(name, fmt.Appendf(program, "%-*s", trailerSize, identity), 0o755))
}

func (f *fixture) publish(version, flaw string) {
	f.build(filepath.Join(f.release, "binary"), version+" "+flaw)
	f.sign(version, runtime.GOOS+"/"+runtime.GOARCH)
}

func (f *fixture) sign(version, platform string) {
	_, err := update.Sign(f.release, version, f.key, map[string]string{platform: "binary"})
	testenv.Check(f.t, err)
}

// start runs a host until it is ready. The channel closes when that process has ended.
func (f *fixture) start() (pid int, ended chan struct{}) {
	config, err := json.Marshal(f.config)
	testenv.Check(f.t, err)
	cmd := exec.Command(f.binary, "host", f.address)
	cmd.Dir, cmd.Env = f.config.DataDir, []string{configVariable + "=" + string(config)}
	testenv.Check(f.t, cmd.Start())
	ended = make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(ended)
	}()
	f.t.Cleanup(func() {
		_ = cmd.Process.Kill()
		<-ended
		if restarted := f.health(); restarted.PID != 0 {
			_ = syscall.Kill(restarted.PID, syscall.SIGKILL)
		}
	})
	testenv.Eventually(f.t, "the host is ready", func() bool { return f.health().PID == cmd.Process.Pid })
	return cmd.Process.Pid, ended
}

func (f *fixture) health() (h health) {
	if response, err := client.Get(f.config.ReadyURL); err == nil {
		defer response.Body.Close()
		_ = json.NewDecoder(response.Body).Decode(&h)
	}
	return h
}

// request returns the host's refusal, if any.
func (f *fixture) request() string {
	response, err := client.Post("http://"+f.address+"/update", "", nil)
	testenv.Check(f.t, err)
	defer response.Body.Close()
	refusal, err := io.ReadAll(response.Body)
	testenv.Check(f.t, err)
	return string(refusal)
}

func (f *fixture) startUpdate() {
	f.t.Helper()
	if refusal := f.request(); refusal != "" {
		f.t.Fatal(refusal)
	}
}

func (f *fixture) status() update.Status {
	status, err := update.ReadStatus(f.config.DataDir)
	testenv.Check(f.t, err)
	return status
}

// checkOutcome waits for the update to end, and checks which version is left in place.
func (f *fixture) checkOutcome(state update.State, message, version string) {
	f.t.Helper()
	testenv.Eventually(f.t, "the update ends", func() bool { return f.status().State != update.Running })
	got := f.status()
	if installed, _ := identity(f.binary); got.State != state || !strings.Contains(got.Message, message) ||
		strings.Contains(got.Message, "hunter2") || installed != version {
		f.t.Fatalf("%+v with %s in place", got, installed)
	}
}

func (f *fixture) signalRunner(signal syscall.Signal) {
	text, err := os.ReadFile(filepath.Join(f.config.DataDir, "runner.pid"))
	testenv.Check(f.t, err)
	pid, err := strconv.Atoi(string(text))
	testenv.Check(f.t, err)
	testenv.Check(f.t, syscall.Kill(pid, signal))
}

// waitForStep waits until the runner reports a step.
func (f *fixture) waitForStep(step string) {
	testenv.Eventually(f.t, "the runner says "+step, func() bool { return strings.Contains(f.status().Message, step) })
}
