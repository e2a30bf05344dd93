package main

// These tests hold the first promise of docs/contributing.md: a program that follows a release's manual keeps working.
// The files in testdata record what the latest release offered: its Go API, its routes and its flags. A test fails
// when the code offers less than the record, or demands more. Additions pass, and need no change to the record.
//
// Recording is a step of making a release. On the commit to be released, run
//
//	go test ./cmd/bulkhead -run 'TheirPromise|ItsPromise' -args -record
//
// and commit the files. It rewrites a record only if the old one still holds. To break a promise on purpose, edit or
// delete the lines that the test names, and put the upgrade step in CHANGELOG.md.

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var recording = flag.Bool("record", false, "rewrite the records in testdata, for a release")

const (
	// atLeast is for what programs may use, such as a flag's values. The set may grow.
	atLeast = "at least"
	// atMost is for what programs must supply or handle, such as required keys. The set may shrink.
	atMost = "at most"
	// anything is the value that includes every other.
	anything = "(anything)"
)

// promise bounds a set of values from below or from above.
type promise struct {
	bound  string
	values []string
}

func (p promise) String() string { return fmt.Sprintf("%s %q", p.bound, p.values) }

func (p promise) keptBy(current promise) bool {
	smaller, larger := p.values, current.values
	if p.bound == atMost {
		smaller, larger = larger, smaller
	}
	return slices.Contains(larger, anything) || !slices.ContainsFunc(smaller, func(v string) bool { return !slices.Contains(larger, v) })
}

// record has a promise for each subject, such as a function, a key of a reply or a flag.
// Its file has a line for each: the subject, the bound and the values, with tabs between them.
type record map[string]promise

func parseRecord(t *testing.T, text string) record {
	r := record{}
	for line := range strings.Lines(text) {
		cells := strings.Split(strings.TrimRight(line, "\r\n"), "\t")
		if len(cells) < 2 || cells[1] != atLeast && cells[1] != atMost {
			t.Fatalf("the record has a malformed line: %q", line)
		}
		r[cells[0]] = promise{cells[1], cells[2:]}
	}
	if len(r) == 0 {
		t.Fatal("the record is empty")
	}
	return r
}

// survey collects the promises that some code makes.
type survey struct {
	found record
	// earlier is the record being checked, or nil while a new one is made.
	earlier record
}

// wanted reports whether to describe a subject. A check skips additions, so that they cannot affect its result.
func (s *survey) wanted(subject string) bool {
	_, recorded := s.earlier[subject]
	return recorded || s.earlier == nil
}

func (s *survey) add(subject, bound string, values ...string) {
	values = slices.Concat(s.found[subject].values, values)
	s.found[subject] = promise{bound, slices.Compact(slices.Sorted(slices.Values(values)))}
}

// describer adds the promises of one version of the code to a survey.
type describer func(*survey)

// text returns the file that records this version.
func (describe describer) text() string {
	s := &survey{found: record{}}
	describe(s)
	var text strings.Builder
	for _, subject := range slices.Sorted(maps.Keys(s.found)) {
		p := s.found[subject]
		fmt.Fprintln(&text, strings.Join(append([]string{subject, p.bound}, p.values...), "\t"))
	}
	return text.String()
}

// breaks lists the promises of an earlier record that this version does not keep.
func (describe describer) breaks(earlier record) (broken []string) {
	s := &survey{found: record{}, earlier: earlier}
	describe(s)
	for _, subject := range slices.Sorted(maps.Keys(earlier)) {
		if current, found := s.found[subject]; !found {
			broken = append(broken, subject+": it is gone")
		} else if !earlier[subject].keptBy(current) {
			broken = append(broken, fmt.Sprintf("%s: the release promised %v, and it is %q", subject, earlier[subject], current.values))
		}
	}
	return broken
}

func checkRecord(t *testing.T, name string, current describer) {
	path := filepath.Join("testdata", name)
	text, err := os.ReadFile(path)
	testenv.Check(t, err)
	for _, broken := range current.breaks(parseRecord(t, string(text))) {
		t.Errorf("%s: %s", path, broken)
	}
	if *recording && !t.Failed() {
		testenv.Check(t, os.WriteFile(path, []byte(current.text()), 0o644))
	}
}

// harmless stands in a table of changes where a breaking change has the subject that it breaks.
const harmless = ""

// checkChange tests the checker itself: it records one version, and checks another against that record.
func checkChange(t *testing.T, before, after describer, wantBroken string) {
	t.Helper()
	earlier := parseRecord(t, before.text())
	if broken := before.breaks(earlier); broken != nil {
		t.Fatalf("a version breaks its own record: %q", broken)
	}
	broken := after.breaks(earlier)
	if wantBroken == harmless && broken != nil {
		t.Errorf("a harmless change fails: %q", broken)
	}
	if wantBroken != harmless && !slices.ContainsFunc(broken, func(line string) bool { return strings.HasPrefix(line, wantBroken+": ") }) {
		t.Errorf("the change breaks %q, but the checker reports %q", wantBroken, broken)
	}
}
