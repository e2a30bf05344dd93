package route

import "testing"

func TestCommonScopesCoverExactlyWhatBothListsCover(t *testing.T) {
	t.Parallel()
	entries := []string{"*", "a.*", "a.b.*", "a.b", "a.b.c", "a.c", "b.*", "b.a"}
	lists := [][]string{nil}
	for i, entry := range entries {
		for _, other := range entries[i:] {
			lists = append(lists, []string{entry, other})
		}
	}
	for _, a := range lists {
		for _, b := range lists {
			for _, scope := range []string{"a", "a.b", "a.c", "a.d", "a.b.c", "a.b.d", "b.a", "b.b", "c"} {
				if want := ScopeCovered(a, scope) && ScopeCovered(b, scope); ScopeCovered(commonScopes(a, b), scope) != want {
					t.Fatalf("of %q and %q, %q is left; covering %q should be %t", a, b, commonScopes(a, b), scope, want)
				}
			}
		}
	}
}
