package standalone

import (
	"context"
	"errors"
	"fmt"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// ErrNeedsConnection means that a module cannot list its operations by itself.
var ErrNeedsConnection = errors.New("the operations cannot be known without a connection")

// Operations asks a module for its operations, with default settings, no secrets and no network. A connection's
// settings may give others. A module that offers no tools has none.
//
// The error wraps ErrNeedsConnection if the module made a request, read its state, or failed. It may quote the module.
func Operations(ctx context.Context, module *sandbox.Module, m *abi.Manifest) (abi.Toolset, error) {
	if m.Tools == nil {
		return abi.Toolset{}, nil
	}
	// The grant has no endpoint, so nothing reaches this dialer.
	dialer, err := egress.New(egress.Config{})
	if err != nil {
		return abi.Toolset{}, err
	}
	transport, err := dialer.Transport(nil, "")
	if err != nil {
		return abi.Toolset{}, err
	}
	d := driver.New(driver.Config{Grant: grant.Blank(m), Module: module, Transport: transport, Store: &memory{state: map[string][]byte{}}})
	defer d.Close()
	toolset, evidence, err := d.ToolsWithEvidence(ctx)
	switch {
	case ctx.Err() != nil:
		return abi.Toolset{}, ctx.Err()
	case err != nil:
		return abi.Toolset{}, fmt.Errorf("%w: with default settings and no network, the connector says: %w", ErrNeedsConnection, err)
	case evidence == nil:
		// There is none once a request has failed, or the state was read.
		return abi.Toolset{}, fmt.Errorf("%w: the connector makes a request, or reads its state, to list them", ErrNeedsConnection)
	}
	return toolset, nil
}
