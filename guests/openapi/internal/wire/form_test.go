package wire

import (
	"strings"
	"testing"
)

func TestAFormThatRepeatsALongKeyHasALimit(t *testing.T) {
	binding := Binding{Method: "POST", Path: "/a", MediaType: FormType}
	_, err := binding.Request(`{"body": {"` + strings.Repeat("k", maxDeepKey) + `": [` + strings.Repeat("1,", 10_000) + `1]}}`)
	if err == nil || !strings.Contains(err.Error(), "more than 4 MiB") {
		t.Errorf("got %v", err)
	}
}
