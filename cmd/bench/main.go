// Command bench measures Bulkhead against its speed targets, and prints a Markdown
// table. docs/performance.md describes the method. It runs on Linux, from its own
// directory, and uses only loopback.
//
// Start with groups: each has a function that returns some rows of the table. A row
// compares two sides, which interleave runs in turn. Every result is checked, and any
// failure panics. The program starts copies of itself as hosts and other helpers.
//
// It is a separate module, so that the host does not depend on Extism.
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
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// The first argument gives a child process its role.
const (
	asCompiler    = "as-compiler"
	asHost        = "as-host"
	asMemoryProbe = "as-memory-probe"
)

var (
	write    = flag.Bool("write", false, "rewrite the table and the chart in docs/performance.md")
	only     = flag.String("only", "", "run the groups that match: calls, instances, webhooks, stored, connections")
	soakTime = flag.Duration("soak", 0, "instead of the table, watch a busy host's memory for this long")
	profiles = flag.String("profiles", "", "write CPU profiles of this process and of each host to this `directory`")
)

// size says how much work a run does. The test makes it smaller.
var size = struct {
	// callRounds, loadRounds and queryRounds are how often each side of a row is measured.
	callRounds, loadRounds, queryRounds int
	// callPeriod is long enough to include the guests' garbage collections. pgbench needs loadPeriod in whole seconds.
	callPeriod, loadPeriod, queryPeriod time.Duration
	// pollPeriod is how long polling connections are watched. At full size it is the length of one long poll.
	pollPeriod            time.Duration
	messages, connections int
}{
	callRounds: 9, loadRounds: 5, queryRounds: 7,
	callPeriod: 300 * time.Millisecond, loadPeriod: 3 * time.Second, queryPeriod: 500 * time.Millisecond, pollPeriod: 30 * time.Second,
	messages: 1_000_000, connections: 5000,
}

var groups = []struct {
	name    string
	measure func(*suite) []row
}{
	{"calls", (*suite).calls}, {"instances", (*suite).instances}, {"webhooks", (*suite).webhooks}, {"stored", (*suite).stored}, {"connections", (*suite).connections},
}

// ctx is cancelled by an interrupt, which makes the next step panic.
var ctx = context.Background()

func main() {
	host.RunChild()
	log.SetFlags(log.Ltime)
	var stop context.CancelFunc
	ctx, stop = signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	flag.IntVar(&size.connections, "connections", size.connections, "how many connections poll")
	flag.Parse()
	switch flag.Arg(0) {
	case asCompiler:
		sandbox.CompileChild()
	case asHost:
		serve(flag.Arg(1), flag.Arg(2), flag.Arg(3))
	case asMemoryProbe:
		printInstanceMemory(flag.Arg(1), flag.Arg(2))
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
	b := newSuite()
	defer b.close()
	if *soakTime > 0 {
		fmt.Print(table(b.soak(*soakTime)))
		return
	}
	var rows []row
	for _, group := range groups {
		if must(regexp.MatchString(*only, group.name)) {
			log.Println("measuring", group.name)
			measured := group.measure(b)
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

// check panics on an error. Any failure voids the run, and a panic lets deferred calls stop the child processes.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect(condition bool, format string, args ...any) {
	if !condition {
		panic(fmt.Sprintf(format, args...))
	}
}

// suite has what the groups share: a temporary directory, the built guests and a PostgreSQL cluster.
type suite struct {
	dir       string
	build     func()
	cluster   *postgres.Cluster
	databases int
}

func newSuite() *suite {
	b := &suite{dir: must(os.MkdirTemp("", "bulkhead-bench-"))}
	b.build = sync.OnceFunc(b.buildGuests)
	return b
}

func (b *suite) close() {
	if b.cluster != nil {
		b.cluster.Stop()
	}
	check(os.RemoveAll(b.dir))
}

func (b *suite) buildGuests() {
	check(os.WriteFile(guestPath(b.dir, "bulkhead"), must(pack.Build(ctx, "guest/bulkhead")), 0o600))
	build := exec.CommandContext(ctx, "go", "build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", guestPath(b.dir, "extism"), "./guest/extism")
	build.Env, build.Stderr = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm"), os.Stderr
	check(build.Run())
}

func guestPath(dir, name string) string { return filepath.Join(dir, name+".wasm") }

// clusterURL starts a private cluster on first use, with the same settings as a host's.
func (b *suite) clusterURL() string {
	if b.cluster == nil {
		b.cluster = must(postgres.StartCluster(ctx, postgrestest.Config(b.dir)))
	}
	return b.cluster.URL()
}

// childCommand returns a command that runs this program in another role.
func childCommand(arguments ...string) *exec.Cmd {
	command := exec.Command(must(os.Executable()), arguments...)
	command.Stderr = os.Stderr
	return command
}
