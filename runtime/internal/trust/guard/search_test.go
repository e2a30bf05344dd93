package guard

import (
	"bytes"
	"testing"

	"pgregory.net/rapid"
)

func TestTheSieveMissesNoFormAtAnyOffset(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSecret(string(rapid.SliceOfN(rapid.Byte(), MinLength, 100).Draw(t, "secret")))
		for _, form := range s.forms {
			for offset := range 2 * maxStride {
				if !s.prefilter.matches(append(bytes.Repeat([]byte{' '}, offset), form...)) {
					t.Fatalf("it missed %q at %d", form, offset)
				}
			}
		}
	})
}
