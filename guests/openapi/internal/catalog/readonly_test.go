package catalog

import "testing"

func TestTheHostTakesAPostForAReadOnlyIfItsDocumentSaysSo(t *testing.T) {
	for _, test := range []struct {
		method, execution string
		writes            bool
	}{
		{"post", "{readonly: true}", false}, {"post", "{}", true}, {"post", "{readonly: false}", true},
		{"options", "{}", true}, {"get", "{}", false}, {"get", "{readonly: false}", true},
	} {
		toolset := read(t, "paths: {/a: {"+test.method+": {x-agent-capability: {version: 1, enabled: true, scope: a, execution: "+test.execution+"}}}}").Normalized()
		if len(toolset.Operations) != 1 || toolset.Operations[0].Writes != test.writes {
			t.Errorf("%s with %s: %+v", test.method, test.execution, toolset)
		}
	}
}
