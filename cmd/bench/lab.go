package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
)

// lab is a run's temporary directory, with its built guests and its PostgreSQL cluster.
type lab struct {
	dir       string
	build     func()
	cluster   *postgres.Cluster
	databases int
}

func newLab() *lab {
	l := &lab{dir: must(os.MkdirTemp("", "bulkhead-bench-"))}
	l.build = sync.OnceFunc(l.buildGuests)
	return l
}

func (l *lab) close() {
	if l.cluster != nil {
		l.cluster.Stop()
	}
	check(os.RemoveAll(l.dir))
}

func (l *lab) buildGuests() {
	check(os.WriteFile(guestPath(l.dir, "bulkhead"), must(pack.Build(ctx, "guest/bulkhead")), 0o600))
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", guestPath(l.dir, "extism"), "./guest/extism")
	build.Env, build.Stderr = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm"), os.Stderr
	check(build.Run())
}

func guestPath(dir, name string) string { return filepath.Join(dir, name+".wasm") }

// clusterURL starts the host's own kind of private cluster, with its settings.
func (l *lab) clusterURL() string {
	if l.cluster == nil {
		l.cluster = must(postgres.StartCluster(ctx, postgrestest.Config(l.dir)))
	}
	return l.cluster.URL()
}

// self returns a command that runs this program in another role.
func self(arguments ...string) *exec.Cmd {
	command := exec.Command(must(os.Executable()), arguments...)
	command.Stderr = os.Stderr
	return command
}
