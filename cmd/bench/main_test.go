package main

import (
	"math"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// TestMain lets the test binary stand in for the program in its child processes.
func TestMain(m *testing.M) {
	host.RunChild()
	if slices.ContainsFunc(os.Args, func(arg string) bool { return arg == asCompiler || arg == asHost || arg == asMemoryProbe }) {
		main()
		return
	}
	m.Run()
}

// The groups check their own results as they run, such as each call's reply and the count
// of stored webhooks, and panic at a wrong one. No figure is compared with its target here.
func TestEveryRowRunsAtATinySize(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("the benchmark reads /proc")
	}
	testenv.Program(t, "pgbench")
	size.callRounds, size.loadRounds, size.queryRounds = 1, 1, 1
	size.callPeriod, size.loadPeriod, size.queryPeriod, size.pollPeriod = 50*time.Millisecond, time.Second, 50*time.Millisecond, time.Second
	size.messages, size.connections = 5000, 10
	b := newSuite()
	defer b.close()

	var rows []row
	for _, group := range groups {
		rows = append(rows, group.measure(b)...)
	}
	page, _, _ := strings.Cut(string(testenv.Must(os.ReadFile("../../docs/performance.md"))(t)), "<!-- end of table -->")
	if got, want := rowNames(table(rows)), rowNames(page); !slices.Equal(got, want) {
		t.Errorf("the benchmark has the rows\n%s\nand docs/performance.md has\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	invalid := func(figure float64) bool { return math.IsNaN(figure) || math.IsInf(figure, 0) || figure < 0 }
	for _, r := range append(rows, b.soak(time.Second)...) {
		if len(r.ours) == 0 || r.against != "" && len(r.theirs) != len(r.ours) || slices.ContainsFunc(slices.Concat(r.ours, r.theirs), invalid) {
			t.Errorf("%s: the figures are %v and %v", r.name, r.ours, r.theirs)
		}
	}
}

// rowNames returns the first cell of each line of a page's tables, without the numbers that depend on the size.
func rowNames(page string) (names []string) {
	for _, match := range regexp.MustCompile(`(?m)^\| (.*?) \|`).FindAllStringSubmatch(page, -1) {
		names = append(names, regexp.MustCompile(`\d[\d,]*`).ReplaceAllString(match[1], "N"))
	}
	return names
}
