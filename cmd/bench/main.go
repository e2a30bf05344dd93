// Command bench measures Bulkhead against its speed targets, and prints a
// Markdown table. docs/performance.md describes the method. It runs from its
// own directory, on Linux, and talks only to loopback.
//
// It is a module of its own, so that the host does not depend on Extism.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime/pprof"
	"strings"
	"sync"
	"syscall"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// The first argument of a process that the benchmark starts for itself.
const (
	asCompiler = "as-compiler"
	asHost     = "as-host"
	asWeigher  = "as-weigher"
)

var (
	write    = flag.Bool("write", false, "rewrite the table and the chart in docs/performance.md")
	only     = flag.String("only", "", "run the groups that match: calls, instances, webhooks, stored, connections")
	soakTime = flag.Duration("soak", 0, "instead of the table, watch a busy host's memory for this long")
	profiles = flag.String("profiles", "", "write CPU profiles of this process and of each host to this `directory`")
	fleet    = flag.Int("connections", 5000, "how many connections poll")
)

// ctx ends at an interrupt, which fails the next step.
var ctx = context.Background()

func main() {
	host.RunChild()
	log.SetFlags(log.Ltime)
	var stop context.CancelFunc
	ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	flag.Parse()
	switch flag.Arg(0) {
	case asCompiler:
		sandbox.CompileChild()
	case asHost:
		serve(flag.Arg(1), flag.Arg(2), flag.Arg(3))
	case asWeigher:
		weighInstances(flag.Arg(1), flag.Arg(2))
	case "":
		run()
	default:
		log.Printf("unknown argument %q; -help lists the flags", flag.Arg(0))
		os.Exit(2)
	}
}

func run() {
	if *write && *only != "" {
		log.Fatal("-write needs the whole table; leave out -only")
	}
	defer profile("bench")()
	l := newLab()
	defer l.close()
	if *soakTime > 0 {
		l.soak(*soakTime)
		return
	}
	var rows []row
	for _, group := range []struct {
		name string
		run  func() []row
	}{
		{"calls", l.calls}, {"instances", l.instances}, {"webhooks", l.webhooks}, {"stored", l.stored}, {"connections", l.connections},
	} {
		if must(regexp.MatchString(*only, group.name)) {
			log.Println("measuring", group.name)
			measured := group.run()
			for _, r := range measured {
				log.Println(strings.Join(r.cells(), " | "))
			}
			rows = append(rows, measured...)
		}
	}
	text := table(rows) + "\n" + machine() + "\n"
	fmt.Print(text)
	if *write {
		rewritePage("../../docs/performance.md", text+"\n![How far each result is from its target](performance.svg)\n")
		check(os.WriteFile("../../docs/performance.svg", []byte(chart(rows)), 0o644))
	}
}

func profile(name string) (stop func()) {
	if *profiles == "" {
		return func() {}
	}
	file := must(os.Create(fmt.Sprintf("%s/%s.pprof", *profiles, name)))
	check(pprof.StartCPUProfile(file))
	return func() {
		pprof.StopCPUProfile()
		check(file.Close())
	}
}

// check panics, since any failure voids the run, and deferred calls must still stop its processes.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Sprintf(format, args...))
	}
}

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
