package testenv

import "testing"

func TestAShortTextIsNotFoundByChance(t *testing.T) {
	const answer = `{"at":"2027-01-01T03:42:22.710025Z","id":"w3adazms2l5pah3p","url":"http://127.0.0.1:41002","text":"order 7 for bob"}`
	for text, want := range map[string]bool{"1002": false, "42": false, "ada": false, "7": true, "bob": true, "w3adazms2l5pah3p": true, "127.0.0.1:41002": true} {
		if Mentions(answer, text) != want {
			t.Errorf("%q: want %t", text, want)
		}
	}
}
