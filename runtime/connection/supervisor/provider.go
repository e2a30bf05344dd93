package supervisor

import (
	"context"
	"crypto/sha256"
	"net/url"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// Provider is a connection that offers tools, with the settings that it had when it was read.
// A call through it goes to that address or nowhere, whatever has been saved since.
type Provider struct {
	Key, Generation int64
	// Origin is the part of the address that may be shown. AddressDigest covers all of it.
	Origin        string
	AddressDigest []byte

	runner *runner
}

// Provider returns a connection as it is saved now, even if this replica has not yet heard of the last save.
func (s *Supervisor) Provider(ctx context.Context, id string) (Provider, error) {
	saved, err := catalog.Fingerprints(ctx, s.config.DB, []string{id})
	if err != nil {
		return Provider{}, err
	}
	running := s.find(id)
	r, err := s.readyRunner(ctx, id, len(saved) == 0 || running == nil || running.fingerprint != saved[0])
	if err != nil {
		return Provider{}, err
	}
	address := r.driver.Load().ToolsAddress()
	digest := sha256.Sum256([]byte(address))
	provider := Provider{Key: r.fingerprint.Key, Generation: r.fingerprint.Generation, AddressDigest: digest[:], runner: r}
	if parsed, err := url.Parse(address); err == nil && parsed.Host != "" {
		provider.Origin = parsed.Scheme + "://" + parsed.Host
	}
	return provider, nil
}

// Invoke calls one of the operations that Tools returned, at most once. An error means that no request was sent.
func (p Provider) Invoke(ctx context.Context, operation abi.Operation, arguments string, identity grant.Identity, record driver.Recorder) (driver.Invoked, error) {
	if p.runner.ctx.Err() != nil {
		return driver.Invoked{}, errNotReady
	}
	return p.runner.driver.Load().InvokeRecorded(ctx, operation, arguments, identity, record), nil
}
