package audit

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

// Applying the changes to the first value must give the second, so no difference can go unrecorded.
func TestChangesLeadFromOneValueToTheOther(t *testing.T) {
	type record struct {
		On    bool     `json:"on"`
		Text  string   `json:"text,omitempty"`
		Names []string `json:"names"`
	}
	random := rand.New(rand.NewPCG(1, 2))
	generate := func() (r record) {
		r.On, r.Text = random.IntN(2) == 0, []string{"", "a", "b"}[random.IntN(3)]
		for _, name := range []string{"x", "y", "z"} {
			if random.IntN(2) == 0 {
				r.Names = append(r.Names, name)
			}
		}
		return r
	}
	for range 500 {
		before, after := generate(), generate()
		got := record{before.On, before.Text, slices.Clone(before.Names)}
		changes := Changes(Detail{"inner": before}, Detail{"inner": after})
		for _, change := range changes {
			switch change.Field {
			case "inner.on":
				got.On = change.To == true
			case "inner.text":
				got.Text, _ = change.To.(string)
			case "inner.names":
				got.Names = slices.DeleteFunc(append(got.Names, change.Added...), func(name string) bool { return slices.Contains(change.Removed, name) })
				slices.Sort(got.Names)
			}
		}
		if fmt.Sprint(got) != fmt.Sprint(after) || (len(changes) == 0) != (fmt.Sprint(before) == fmt.Sprint(after)) {
			t.Fatalf("from %v to %v: %+v", before, after, changes)
		}
	}
}
