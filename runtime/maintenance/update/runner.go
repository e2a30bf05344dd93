package update

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/mod/semver"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const fetchTimeout = 20 * time.Minute

// runner carries out one update.
type runner struct {
	plan
	host *os.Process
	// oldBinaryStopped is set once the host has exited or executed another binary.
	oldBinaryStopped atomic.Bool
}

func run(p plan, exitPipe *os.File) error {
	// When the host exits, systemd stops the runner too. The old binary must be back before it starts the service again.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	host, err := os.FindProcess(p.PID)
	if err != nil {
		return err
	}
	r := &runner{plan: p, host: host}
	go func() { // ends with the process
		_, _ = io.Copy(io.Discard, exitPipe)
		r.oldBinaryStopped.Store(true)
	}()
	state, message := r.update(ctx)
	r.Status.State, r.Status.Message, r.Status.Finished = state, message, time.Now().UTC()
	return r.Status.write(r.DataDir)
}

func (r *runner) candidate() string { return r.Binary + ".new" }

func (r *runner) previous() string { return r.Binary + ".previous" }

// report saves a progress message. It ignores errors, because a full disk must not stop a rollback.
func (r *runner) report(message string) {
	r.Status.Message = message
	_ = r.Status.write(r.DataDir)
}

func (r *runner) update(ctx context.Context) (State, string) {
	if err := r.swap(ctx); err != nil {
		os.Remove(r.candidate())
		return Refused, fault.Sprintf("Nothing was changed: %v.", err)
	}
	r.report("Waiting for the host to restart.")
	cause := r.restart(ctx)
	if cause == nil {
		return Updated, fmt.Sprintf("Version %s is running.", r.Status.To)
	}
	failure := fault.Sprintf("The update to %s failed: %v.", r.Status.To, cause)
	if err := os.Rename(r.previous(), r.Binary); err != nil {
		return Failed, fmt.Sprintf("%s The old binary could not be put back: %v.", failure, err)
	}
	r.report(failure + " Rolling back.")
	switch {
	case !r.oldBinaryStopped.Load() || r.restoreService(ctx):
		return RolledBack, fmt.Sprintf("%s Version %s is running.", failure, r.Version)
	case ctx.Err() != nil:
		return RolledBack, fmt.Sprintf("%s Version %s is back in place for the next start.", failure, r.Version)
	}
	return Failed, fmt.Sprintf("%s Version %s is back in place, but is not ready. Read the host's log, and restart it.", failure, r.Version)
}

// swap puts a verified, newer binary in place, and keeps a copy of the old one for a rollback.
func (r *runner) swap(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	manifest, err := r.Source.manifest(ctx)
	if err != nil {
		return err
	}
	r.Status.To = manifest.Version
	if semver.Compare(canonicalVersion(manifest.Version), canonicalVersion(r.Version)) <= 0 {
		return fmt.Errorf("the source has %s, which is not newer than %s", manifest.Version, r.Version)
	}
	const platform = runtime.GOOS + "/" + runtime.GOARCH
	file, found := manifest.Files[platform]
	if !found {
		return errors.New("the release has no binary for " + platform)
	}
	old, err := os.Open(r.Binary)
	if err != nil {
		return err
	}
	defer old.Close()
	info, err := old.Stat()
	if err != nil {
		return err
	}
	err = writeFile(r.candidate(), info.Mode().Perm(), func(to io.Writer) error { return r.Source.download(ctx, file, to) })
	if errors.Is(err, os.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return errors.New("the host may not write to its binary's directory, so replace the binary by hand")
	} else if err != nil {
		return err
	}
	if err := writeFile(r.previous(), info.Mode().Perm(), copyOf(old)); err != nil {
		return err
	}
	if r.oldBinaryStopped.Load() {
		return errors.New("the host stopped or restarted during the download")
	}
	return os.Rename(r.candidate(), r.Binary)
}

// restart signals the host, and returns an error unless the new version becomes ready.
func (r *runner) restart(ctx context.Context) error {
	r.takeRefusal() // One that is there already answered another signal.
	if err := r.host.Signal(syscall.SIGHUP); err != nil {
		return fmt.Errorf("the host could not be told to restart: %w", err)
	}
	refusal := ""
	stopped := waitUntil(ctx, r.Drain, func() bool {
		refusal = r.takeRefusal()
		return refusal != "" || r.oldBinaryStopped.Load()
	})
	if refusal != "" {
		return errors.New(refusal)
	}
	ready, exited := false, false
	if stopped {
		r.report("Waiting for the new version to be ready.")
		waitUntil(ctx, r.Ready, func() bool {
			ready, exited = r.isServing(ctx, r.Status.To), r.exited()
			return ready || exited
		})
	}
	switch {
	case ready:
		return nil
	case exited:
		return errors.New("the new version exited")
	case ctx.Err() != nil:
		return errors.New("the service was stopped before the new version was ready")
	case !stopped:
		return fmt.Errorf("the host did not restart within %s", r.Drain)
	}
	return fmt.Errorf("the new version was not ready within %s", r.Ready)
}

// restoreService gets the old binary running once it is back in place. It first sends SIGHUP,
// so that a supervisor sees no exit. If that fails, it kills the new version, and starts
// the old one itself unless a supervisor does.
func (r *runner) restoreService(ctx context.Context) bool {
	serving := func() bool { return r.isServing(ctx, r.Version) }
	done := func() bool { return r.exited() || serving() }
	if ctx.Err() == nil && r.host.Signal(syscall.SIGHUP) == nil {
		if waitUntil(ctx, r.Grace, done) && !r.exited() {
			return true
		}
		// A slow start of the old binary looks the same as a hang. Killing it only delays the start.
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			if ctx.Err() == nil && r.host.Signal(signal) == nil {
				waitUntil(ctx, r.Grace, r.exited)
			}
		}
	}
	// Any answer at all shows that a supervisor has started a host.
	supervised := waitUntil(ctx, r.Grace, func() bool {
		status, _ := r.probe(ctx)
		return status != 0
	})
	if !supervised && ctx.Err() == nil {
		cmd := detached(r.Binary, nil)
		cmd.Args = r.Args
		if cmd.Start() != nil {
			return false
		}
	}
	return waitUntil(ctx, r.Ready, serving)
}

func (r *runner) exited() bool { return r.host.Signal(syscall.Signal(0)) != nil }

func (r *runner) isServing(ctx context.Context, version string) bool {
	status, running := r.probe(ctx)
	return status == http.StatusOK && canonicalVersion(running) == canonicalVersion(version)
}

// probeClient uses no proxy, and no connection that an earlier process accepted.
var probeClient = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// probe returns status 0 if nothing answers.
func (r *runner) probe(ctx context.Context) (status int, version string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.ReadyURL, nil)
	if err != nil {
		return 0, ""
	}
	response, err := probeClient.Do(request)
	if err != nil {
		return 0, ""
	}
	defer response.Body.Close()
	var health struct {
		Version string `json:"version"`
	}
	_ = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&health)
	return response.StatusCode, health.Version
}

// waitUntil reports whether the condition became true before the timeout.
func waitUntil(ctx context.Context, timeout time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(timeout); !condition(); {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(50 * time.Millisecond)
	}
	return true
}
