package grant

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestCheckingSettingsHasABound(t *testing.T) {
	choices := strings.Repeat(`{"type": "null"},`, 2000) + `{"minimum": 0}`
	m := &abi.Manifest{Schema: testenv.Must(DecodeObject([]byte(`{"properties": {"ids": {"items": {"anyOf": [` + choices + `]}}}}`)))(t)}
	for ids, want := range map[string]string{
		"1":                               "<nil>",
		"1e-9999999":                      "exponent",
		strings.Repeat("-1,", 999) + "-1": `"ids": entry 1 `,
		strings.Repeat("1,", 1999) + "1":  "send fewer",
	} {
		config := testenv.Must(DecodeObject([]byte(`{"ids": [` + ids + `]}`)))(t)
		if err := Check(m, Settings{Config: config}, true); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.20s: got %v, want %q", ids, err, want)
		}
	}
}
