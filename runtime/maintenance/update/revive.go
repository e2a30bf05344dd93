package update

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"syscall"
	"time"
)

// revive gets the old binary, now back in place, running. It asks the candidate
// to execute it, since a supervisor then sees no exit, and only then ends the candidate.
func (r *runner) revive(ctx context.Context) bool {
	serving := func() bool { return r.serves(ctx, r.Version) }
	settled := func() bool { return r.exited() || serving() }
	if ctx.Err() == nil && r.host.Signal(syscall.SIGHUP) == nil {
		if await(ctx, r.Grace, settled) && !r.exited() {
			return true
		}
		// A slow start of the old binary looks the same as a hang. Ending it costs only time.
		for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
			if ctx.Err() == nil && r.host.Signal(signal) == nil {
				await(ctx, r.Grace, r.exited)
			}
		}
	}
	// Any answer at all shows that a supervisor has started a host.
	supervised := await(ctx, r.Grace, func() bool {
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
	return await(ctx, r.Ready, serving)
}

func (r *runner) exited() bool { return r.host.Signal(syscall.Signal(0)) != nil }

func (r *runner) serves(ctx context.Context, version string) bool {
	status, running := r.probe(ctx)
	return status == http.StatusOK && canonical(running) == canonical(version)
}

// prober uses no proxy, and no connection that an earlier process accepted.
var prober = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// probe returns status 0 if nothing answers.
func (r *runner) probe(ctx context.Context) (status int, version string) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, r.ReadyURL, nil)
	if err != nil {
		return 0, ""
	}
	response, err := prober.Do(request)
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

// await reports whether the condition came to hold in time.
func await(ctx context.Context, patience time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(patience); !holds(); {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return false
		}
		time.Sleep(50 * time.Millisecond)
	}
	return true
}
