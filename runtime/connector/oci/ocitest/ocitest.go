// Package ocitest runs a real OCI registry on loopback, behind the token authentication that public ones use.
package ocitest

import (
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
)

// The credentials of the registry's only account.
const (
	Username = "ada"
	Password = "made-up-registry-password"
)

// Registry is a running registry.
type Registry struct {
	// Host is the host:port that starts a reference.
	Host string
	// Store is the registry itself, with no authentication.
	Store http.Handler
}

// Start runs a registry until the test ends. It echoes wrong credentials in its errors, so that
// tests can check that they do not leak.
func Start(t testing.TB) *Registry {
	store, token := registry.New(registry.Logger(log.New(io.Discard, "", 0))), rand.Text()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		username, password, _ := r.BasicAuth()
		switch {
		case r.URL.Path == "/token" && username == Username && password == Password:
			fmt.Fprintf(w, `{"token": %q}`, token)
		case r.Header.Get("Authorization") == "Bearer "+token:
			store.ServeHTTP(w, r)
		default:
			w.Header().Set("WWW-Authenticate", fmt.Sprintf(`Bearer realm="http://%s/token",service="ocitest"`, r.Host))
			w.WriteHeader(http.StatusUnauthorized)
			fmt.Fprintf(w, `{"errors": [{"code": "UNAUTHORIZED", "message": %q}]}`, "no account "+username+":"+password)
		}
	}))
	t.Cleanup(server.Close)
	return &Registry{Host: server.Listener.Addr().String(), Store: store}
}
