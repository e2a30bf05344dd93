package catalog

import (
	"encoding/json"
	"testing"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var settingNames = []string{"a", "b", "c", "d", "e"}

// someValue has few texts, so that values often coincide.
var someValue = rapid.SampledFrom([]value{
	{}, {}, {Setting: json.RawMessage(`"x"`)}, {Setting: json.RawMessage(`"y"`)}, {Setting: json.RawMessage(`1`)}, {Setting: json.RawMessage(`["x"]`)},
	{Secret: "x"}, {Secret: "y", Origins: []string{"https://a.example"}}, {Setting: json.RawMessage(`"https://a.example/[redacted]"`), Secret: "https://a.example/x"},
})

// drawMove returns values, and what a release with renames and new values makes of them.
func drawMove(t *rapid.T) (before, after values, renamed map[string]string) {
	before = values{map[string]any{}, secrets{}}
	for _, name := range settingNames {
		before.set(name, someValue.Draw(t, name))
	}
	from, to := rapid.Permutation(settingNames).Draw(t, "from"), rapid.Permutation(settingNames).Draw(t, "to")
	renamed = map[string]string{}
	for i := range rapid.IntRange(0, 3).Draw(t, "renames") {
		renamed[from[i]] = to[i]
	}
	move := &Move{Connection: &Connection{}, after: before.clone()}
	if move.applyNew(NewSettings{Rename: renamed}) != nil {
		return before, before.clone(), nil
	}
	for _, name := range rapid.SliceOfN(rapid.SampledFrom(settingNames), 0, 3).Draw(t, "changed") {
		move.after.set(name, someValue.Draw(t, name))
	}
	return before, move.after, renamed
}

// stored passes an undo through the form in which a restore point holds it.
func stored(t *rapid.T, u undo) (read undo) {
	testenv.Check(t, json.Unmarshal(testenv.Must(json.Marshal(u))(t), &read))
	return read
}

func TestUndoingAMoveGivesTheEarlierValues(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		before, after, renamed := drawMove(t)
		stored(t, undoOf(before, after, renamed)).apply(after)
		if names := differing(before, after); len(names) > 0 {
			t.Fatalf("%q differ: %+v became %+v", names, before, after)
		}
	})
}

func TestUndoingAMoveKeepsALaterEdit(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		before, after, renamed := drawMove(t)
		u, edit := stored(t, undoOf(before, after, renamed)), value{Secret: "entered later"}
		edited := rapid.SampledFrom(settingNames).Draw(t, "edited")
		// A name that the later version has given another meaning gets its earlier value back.
		if u.Renamed[edited] != "" && reversed(u.Renamed)[edited] == "" {
			return
		}
		after.set(edited, edit)
		u.apply(after)
		for _, name := range settingNames {
			if after.get(name).equal(edit) {
				return
			}
		}
		t.Fatalf("the edit is gone from %+v, after %+v", after, u)
	})
}
