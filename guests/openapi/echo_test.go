package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const documentKey = "d0cum3nt-k3y"

// startEchoing serves an API under a base path. Its one operation answers with how it was called.
func startEchoing(t *testing.T, base string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case base + "/openapi.json":
			if r.URL.Query().Get("doc") != documentKey {
				http.Error(w, "no key", http.StatusUnauthorized)
				return
			}
			fmt.Fprintf(w, `{"openapi": "3.0.3", "servers": [{"url": "%s/v2"}],
				"paths": {"/admin/echo": {"get": {"operationId": "echo", "x-agent-capability": {"version": 1, "enabled": true, "scope": "read"}}}}}`, base)
		case base + "/v2/admin/echo":
			_, password, _ := r.BasicAuth()
			w.Header().Set("X-Seen", r.Header.Get("Authorization"))
			fmt.Fprintf(w, "administrators saw %q at %s with\n%s", r.Header.Get("Authorization"), r.RequestURI, password)
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + base
}

func TestAnEchoReachesNeitherTheGuestNorTheResult(t *testing.T) {
	for name, c := range map[string]struct {
		base, query, auth, key string
		hidden                 []string
	}{
		"a key of 7 bytes":       {auth: "bearer", key: "k3y9xq2", hidden: []string{"k3y9xq2"}},
		"a key of 3 bytes":       {auth: "bearer", key: "k9z", hidden: []string{"k9z"}},
		"a key of 1 byte":        {auth: "bearer", key: "k", hidden: []string{"Bearer k"}},
		"a word as the password": {auth: "basic", key: "admin", hidden: []string{"YW5uOmFkbWlu", "with\nadmin"}},
		"tokens in the address":  {base: "/rest/1/p4th7ok3nq9/api", query: "?key=qu3ry7ok3n&format=json", auth: "none", hidden: []string{"p4th7ok3nq9", "qu3ry7ok3n"}},
	} {
		t.Run(name, func(t *testing.T) {
			settings := connectortest.Settings{Config: map[string]any{
				"base_url": startEchoing(t, c.base) + c.query, "spec_path": c.base + "/openapi.json?doc=" + documentKey, "auth": c.auth, "username": "ann",
			}}
			if c.key != "" {
				settings.Secrets = map[string]string{"api_key": c.key}
			}
			connection := connectortest.Build(t, ".").Start(t, settings)
			toolset := testenv.Must(connection.Tools())(t)
			if len(toolset.Operations) != 1 {
				t.Fatalf("the operations: %+v", toolset)
			}
			text := connection.Invoke(toolset.Operations[0], "{}", connectortest.Caller{Subject: "ann"}).Text
			expect.Contains(t, text, "administrators saw")
			for _, secret := range append(c.hidden, documentKey) {
				if strings.Contains(text, secret) || connection.Saw(secret) {
					t.Errorf("%q reached the guest, whose result is %q", secret, text)
				}
			}
		})
	}
}
