package textfile

import "testing"

func TestDecode(t *testing.T) {
	for saved, want := range map[string]string{
		"":                       "",
		"é":                      "é",
		"\xef\xbb\xbfé\r\n":      "é\r\n",
		"\xff\xfe\xe9\x00\n\x00": "é\n",
		"\xfe\xff\x00\xe9\x00\n": "é\n",
		"\xff\xfea\x00b":         "a\uFFFD",
		"Jos\xe9":                "Jos\xe9",
		"\xef\xbb\xbfJos\xe9":    "Jos\xe9",
		"a\xef\xbb\xbf":          "a\uFEFF",
	} {
		if got := Decode(saved); got != want {
			t.Errorf("%q gave %q, not %q", saved, got, want)
		}
	}
}
