package workspace

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func openMeter(t testing.TB, dir string, files int) *meter {
	for i := range files {
		testenv.Check(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(i)), nil, 0o600))
	}
	root := testenv.Must(os.OpenRoot(dir))(t)
	m := testenv.Must(new(gauges).open(root))(t)
	t.Cleanup(func() {
		m.close()
		root.Close()
	})
	return m
}

// The clock is the test's own, and the limit is far above what other programs could write to the volume meanwhile.
func TestALargeWorkspaceIsWalkedOnlyWhenItMayHaveReachedItsLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const limit, files = 1 << 45, 4 * fewEntries
		m := openMeter(t, t.TempDir(), files)
		walksIn := func(checks int) (walks int) {
			for range checks {
				time.Sleep(checkInterval)
				if size := testenv.Must(m.sample(t.Context(), limit))(t); size != files*blockSize {
					t.Fatalf("the size is %d", size)
				}
				if m.finished.Equal(time.Now()) {
					walks++
					// No time passes on this clock during a walk.
					m.took = time.Second
				}
			}
			return walks
		}
		if walks := walksIn(100); walks != 1 {
			t.Errorf("%d walks in 100 checks of a quiet workspace", walks)
		}
		m.free.bytes += limit
		if walks := walksIn(10); walks != 1 {
			t.Errorf("%d walks after the volume lost as much as the limit", walks)
		}
		// Another program may have freed as much as the command wrote.
		if walks := walksIn(10 * restFactor); walks != 1 {
			t.Errorf("%d walks in the time that one must rest", walks)
		}
	})
}

func TestAClosedFolderHidesNothing(t *testing.T) {
	dir := unprivilegedDir(t)
	testenv.Check(t, os.Mkdir(dir+"/closed", 0o700), os.WriteFile(dir+"/closed/big", make([]byte, 1<<20), 0o600), os.Chmod(dir+"/closed", 0o200))
	if size := testenv.Must(openMeter(t, dir, 0).size(t.Context(), 0))(t); size < 1<<20 {
		t.Errorf("the size is %d", size)
	}
}

func BenchmarkCheck(b *testing.B) {
	for _, files := range []int{1000, 50_000} {
		m := openMeter(b, b.TempDir(), files)
		for name, limit := range map[string]int64{"tick": 1 << 45, "walk": 0} {
			b.Run(fmt.Sprint(name, "/", files), func(b *testing.B) {
				testenv.Must(m.size(b.Context(), 0))(b)
				for b.Loop() {
					testenv.Must(m.sample(b.Context(), limit))(b)
				}
			})
		}
	}
}
