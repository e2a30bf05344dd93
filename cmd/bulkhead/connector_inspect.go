package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
)

type inspectCommand struct {
	File string `arg:"" type:"existingfile" help:"A packed module."`
	printer
}

func (inspectCommand) Help() string { return examples("bulkhead connector inspect hello.wasm") }

func (c inspectCommand) Run(ctx context.Context) error {
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	m, signer, err := identify(wasm)
	if err != nil {
		return err
	}
	operations, err := operationsOf(ctx, wasm, m)
	if err != nil {
		return err
	}
	capabilities := pack.Describe(m, nil)
	result := fields{"manifest": m, "signer": signer, "capabilities": capabilities, "operations": orEmpty(operations.List), "operations_unknown": operations.Unknown}
	return c.print(result, func() {
		fmt.Println(m.ID, m.Version)
		if m.Description != "" {
			fmt.Println(printable(m.Description))
		}
		fmt.Println("Signed by", cmp.Or(signer, "nobody"))
		printCapabilities(capabilities)
		printOperations(operations)
	})
}

// operationsOf asks a module that offers tools for them, in the sandbox and with no network.
func operationsOf(ctx context.Context, wasm []byte, m *abi.Manifest) (release.Operations, error) {
	if m.Tools == nil {
		return release.Operations{}, nil
	}
	module, err := loadModule(ctx, wasm)
	if err != nil {
		return release.Operations{}, err
	}
	defer module.Close()
	offer, err := registry.OfferOf(module.Operations(ctx))
	return release.Summarize(offer), cmp.Or(ctx.Err(), err)
}

// identify returns a module's manifest, and the key that signed it, if any.
func identify(wasm []byte) (m *abi.Manifest, signer pack.PublicKey, err error) {
	if m, err = pack.Inspect(wasm); err == nil {
		signer, err = pack.Signer(wasm)
	}
	return m, signer, err
}
