package grant

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

func TestARefusalNamesTheLineThatWouldAllowIt(t *testing.T) {
	m, err := manifest.FromJSON([]byte(`{"abi": 1, "id": "a", "version": "1", "channel": {},
		"schema": {"properties": {"mode": {"type": "string"}}},
		"endpoints": {
			"api": {"origin": {"url": "https://a.example"}, "methods": ["GET"], "paths": ["/items"]},
			"poll": {"origin": {"url": "https://a.example"}, "methods": ["GET"], "when": {"mode": "poll"}}}}`))
	if err != nil {
		t.Fatal(err)
	}
	g, err := New(m, Settings{Config: map[string]any{}}, "")
	if err != nil {
		t.Fatal(err)
	}
	for want, r := range map[string]abi.Request{
		`endpoints.api: "paths": ["/items","/users/7"]`:        {Target: abi.Target{Endpoint: "api", Path: "/users/7"}},
		`endpoints.api: "methods": ["GET","PUT"]`:              {Target: abi.Target{Endpoint: "api", Path: "/items"}, Method: "put"},
		`endpoints.api: "origin": {"url":"https://b.example"}`: {Target: abi.Target{Endpoint: "api", Host: "b.example"}},
		`endpoints: "files": {"origin":`:                       {Target: abi.Target{Endpoint: "files"}},
		`endpoints.poll has "when": {"mode":"poll"}`:           {Target: abi.Target{Endpoint: "poll"}},
		`an entry in the manifest's "credentials"`:             {Target: abi.Target{Endpoint: "api", Path: "/items"}, Headers: map[string]string{"Authorization": "x"}},
	} {
		if _, err := g.Request(t.Context(), r, nil, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
