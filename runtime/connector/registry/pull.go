package registry

import (
	"context"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

const pullTimeout = 90 * time.Second

// Source is a module in an OCI registry. The credentials are used for one pull, and are not stored.
type Source struct {
	Reference string `json:"reference"`
	Username  string `json:"username,omitempty"`
	Password  string `json:"password,omitempty"`
}

// Pull fetches a module from an OCI registry, and stores it as Upload does.
func (r *Registry) Pull(ctx context.Context, by access.Caller, source Source) (Version, error) {
	reference, err := oci.ParseReference(source.Reference)
	if err != nil {
		return Version{}, err
	}
	credential := oci.Credential{Username: strings.TrimSpace(source.Username), Password: strings.TrimSpace(source.Password)}
	if (credential.Username == "") != (credential.Password == "") {
		return Version{}, fault.Request("password", "give both a user name and a password, or neither")
	}
	// The registry that the operator named may have a private address. The target of a redirect may not.
	transport, err := r.config.Dialer.Transport([]string{reference.Address()}, "")
	if err != nil {
		return Version{}, fault.Request("reference", "the registry's address: %v", err)
	}
	defer transport.Close()
	limited, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	wasm, pinned, err := oci.Client{Reference: reference, Credential: credential, Transport: transport}.Pull(limited)
	if err != nil {
		return Version{}, err
	}
	return r.install(ctx, candidate{wasm: wasm, by: by, reference: pinned})
}
