// Package spelling finds the name that a mistyped one was probably meant to be. The host has its own, since a
// connector can import only the SDK.
package spelling

import "strings"

var separators = strings.NewReplacer("_", "", "-", "", " ", "")

// Fold removes what naming styles differ in: letter case, and separators between words.
func Fold(name string) string { return strings.ToLower(separators.Replace(name)) }

// Near reports whether two names differ only in style or, if they have five letters, by one slip of the keyboard.
func Near(a, b string) bool { return nearFolded(Fold(a), Fold(b)) }

// Nearest returns the first known name that differs from name only in style, or else the first that is Near, or "".
func Nearest(name string, known []string) (nearest string) {
	name = Fold(name)
	for _, candidate := range known {
		if folded := Fold(candidate); folded == name {
			return candidate
		} else if nearest == "" && nearFolded(name, folded) {
			nearest = candidate
		}
	}
	return nearest
}

func nearFolded(a, b string) bool {
	if len(a) < len(b) {
		a, b = b, a
	}
	if len(b) < 5 || a == b {
		return a == b
	}
	for b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	if len(a) != len(b) {
		return a[1:] == b
	}
	return a[1:] == b[1:] || a[0] == b[1] && a[1] == b[0] && a[2:] == b[2:]
}
