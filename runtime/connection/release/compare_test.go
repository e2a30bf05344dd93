package release

import "testing"

func TestTheOrderOfVersions(t *testing.T) {
	for _, pair := range [][2]string{
		{"1", "2"}, {"1.9.0", "1.10.0"}, {"v1.2", "1.2.1"}, {"2.0.0-rc.1", "2.0.0"}, {"1.0.0+dev", "1.0.1"},
		{"2026.09.30", "2026.10.01"}, {"2026-09-30", "2026-10-01"}, {"1.2.3.9", "1.2.3.10"},
	} {
		older, ordered := compareNames(pair[0], pair[1])
		newer, _ := compareNames(pair[1], pair[0])
		if !ordered || older >= 0 || newer <= 0 {
			t.Errorf("%s is not older than %s", pair[0], pair[1])
		}
	}
	if _, ordered := compareNames("9f3c2a1", "0be77d4"); ordered {
		t.Error("two commits have an order")
	}
}
