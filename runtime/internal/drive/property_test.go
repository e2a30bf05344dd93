package drive

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var seeds = flag.Uint64("seeds", 3, "how many random histories to sync")

// history makes random changes on both sides, and remembers which contents a sync must not lose.
type history struct {
	*fixture
	random *rand.Rand
	writes int
	// owed holds each content that must be on a side or in the trash, and fresh those that no pass has copied yet.
	owed, fresh map[string]bool
}

func pick[T any](h *history, choices ...T) T { return choices[h.random.IntN(len(choices))] }

func (h *history) contents(dirs ...string) map[string]bool {
	found := map[string]bool{}
	for _, dir := range dirs {
		for _, content := range h.read(dir) {
			found[content] = true
		}
	}
	return found
}

// change does one thing that a person might. Many fail, such as a write below a file, and that is fine.
func (h *history) change() {
	side := pick(h, h.local, h.remote)
	name := func() string {
		return filepath.Join(side, pick(h, "", "", "a", "b", "a/b"), pick(h, "a", "b", "c.txt", "d.txt", "e.txt", "c.conflict1.txt"))
	}
	before, target := h.contents(side), name()
	switch h.random.IntN(10) {
	case 0:
		_ = os.Remove(target)
	case 1:
		_ = os.RemoveAll(filepath.Join(side, pick(h, "a", "b")))
	case 2:
		_ = os.Rename(target, name())
	case 3:
		_ = os.Rename(filepath.Join(side, pick(h, "a", "b")), filepath.Join(side, pick(h, "a", "b", "c")))
	default:
		h.writes++
		// Equal lengths leave only the time and the content to tell versions apart.
		content := fmt.Sprintf("version %04d", h.writes)
		if h.random.IntN(12) == 0 {
			content += " " + savedSecret + " " + side
		}
		if os.MkdirAll(filepath.Dir(target), 0o755) == nil && os.WriteFile(target, []byte(content), 0o644) == nil {
			h.owed[content], h.fresh[content] = true, true
		}
	}
	after := h.contents(side)
	for content := range before {
		if !after[content] {
			delete(h.owed, content)
			delete(h.fresh, content)
		}
	}
}

// round runs a pass, which may be disturbed, answers any question, and checks what became of each content.
func (h *history) round(disturbed bool) Result {
	ctx, cancel := context.WithCancel(h.t.Context())
	defer cancel()
	// A version that one side has replaced or deleted is owed too, as long as the other still has it.
	maps.Copy(h.owed, h.contents(h.local, h.remote))
	synced := h.contents(h.local)
	for content := range h.contents(h.remote) {
		if synced[content] {
			delete(h.fresh, content)
		}
	}
	// A pass asks for room before each of its steps. It asks with 0 from another goroutine.
	h.job.CheckFree = func(bytes int64) error {
		if disturbed && bytes > 0 {
			if h.change(); h.random.IntN(10) == 0 {
				cancel()
			}
		}
		return nil
	}
	result, err := h.try(ctx, nil)
	if err == nil && result.Preview != nil {
		answer := &Answer{Preview: result.Preview.ID}
		if result.Preview.Reason == ManyDeletions {
			answer.Deletions = pick(h, Delete, PutBack)
		}
		result, err = h.try(ctx, answer)
	}
	if err != nil && !disturbed {
		h.t.Fatal(err)
	} else if errors.Is(err, ErrBusy) {
		h.t.Fatal("an earlier pass kept the lock")
	}
	live, trash := h.contents(h.local, h.remote), h.trash()
	for content := range h.owed {
		if !live[content] && !slices.Contains(trash, content) {
			h.t.Fatalf("%q is lost", content)
		} else if !live[content] && h.fresh[content] && !disturbed {
			h.t.Fatalf("%q was never synced, and is only in the trash", content)
		} else if !live[content] {
			delete(h.fresh, content)
		}
	}
	for _, side := range []string{h.local, h.remote} {
		for name, content := range h.read(side) {
			if strings.Contains(content, savedSecret) && !strings.HasSuffix(content, side) {
				h.t.Fatalf("%s crossed with a secret", name)
			}
		}
	}
	return result
}

func TestNoContentIsLostWhateverBothSidesDo(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			h := &history{fixture: setup(t), random: rand.New(rand.NewPCG(seed, 0)), owed: map[string]bool{}, fresh: map[string]bool{}}
			for round := range 6 {
				for range 14 {
					h.change()
				}
				if h.random.IntN(8) == 0 {
					_ = os.Remove(filepath.Join(h.job.StateDir, pick(h, stateFile, seenFile)))
				}
				h.round(round%3 == 2)
			}
			// Once left alone, the sides differ only in what the status reports.
			result := h.round(false)
			reported := map[string]bool{}
			for _, s := range result.Stayed {
				reported[s.Path] = true
			}
			for _, c := range result.Conflicts {
				reported[c.Path] = reported[c.Path] || c.At == nil
			}
			local, remote := h.read(h.local), h.read(h.remote)
			for _, side := range []files{local, remote} {
				maps.DeleteFunc(side, func(name, _ string) bool {
					for name != "." && !reported[name] {
						name = path.Dir(name)
					}
					return name != "."
				})
			}
			if !maps.Equal(local, remote) {
				t.Errorf("the workspace has\n%v\nand the remote\n%v\nafter %+v", local, remote, result)
			}
		})
	}
}
