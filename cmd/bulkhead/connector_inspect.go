package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
)

type inspectCommand struct {
	File string `arg:"" type:"existingfile" help:"A packed module."`
	JSON bool   `help:"Print JSON, with the whole manifest."`
}

func (inspectCommand) Help() string { return examples("bulkhead connector inspect hello.wasm") }

func (c inspectCommand) Run() error {
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	m, signer, err := identify(wasm)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(map[string]any{"manifest": m, "signer": signer, "capabilities": pack.Describe(m, nil)})
	}
	fmt.Println(m.ID, m.Version)
	if m.Description != "" {
		fmt.Println(printable(m.Description))
	}
	fmt.Println("Signed by", cmp.Or(signer, "nobody"))
	printCapabilities(pack.Describe(m, nil))
	return nil
}

// identify returns a module's manifest, and the key that signed it, if any.
func identify(wasm []byte) (m *abi.Manifest, signer pack.PublicKey, err error) {
	if m, err = pack.Inspect(wasm); err == nil {
		signer, err = pack.Signer(wasm)
	}
	return m, signer, err
}
