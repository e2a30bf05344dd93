package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/scaffold"
)

type connectorCommands struct {
	New      newCommand             `cmd:"" help:"Start a Go connector, with a passing test."`
	Build    buildCommand           `cmd:"" help:"Build the Go connector in a folder, and pack it with its connector.json."`
	Dev      devCommand             `cmd:"" help:"Rebuild and reload a connector on each change, and show its calls."`
	Call     callCommand            `cmd:"" help:"Run one op of a module, with no host."`
	Pack     packCommand            `cmd:"" help:"Attach a manifest to a module written in any language."`
	Inspect  inspectCommand         `cmd:"" help:"Show the permissions that a module requests, and who signed it."`
	Upload   uploadCommand          `cmd:"" help:"Install a module on a host."`
	List     listConnectorsCommand  `cmd:"" help:"List a host's connectors and their versions."`
	Activate activateCommand        `cmd:"" help:"Activate a version, to upgrade or to roll back."`
	Try      tryCommand             `cmd:"" help:"Run one connection on a version that is not active."`
	Promote  promoteCommand         `cmd:"" help:"Activate the version that is on trial."`
	Abandon  abandonCommand         `cmd:"" help:"End a trial, and put its connections back on the active version."`
	Remove   removeConnectorCommand `cmd:"" help:"Remove a connector that is not in use, or an inactive version."`
	Keygen   connectorKeygenCommand `cmd:"" help:"Make a key pair for signing connectors."`
	Sign     connectorSignCommand   `cmd:"" help:"Sign a packed module."`
	Push     pushCommand            `cmd:"" help:"Store a module in an OCI registry."`
	Pull     pullCommand            `cmd:"" help:"Fetch a module from an OCI registry."`
}

type newCommand struct {
	Dir  string        `arg:"" type:"path" help:"A new or empty folder."`
	Kind scaffold.Kind `enum:"channel,tools" default:"channel" help:"A channel carries messages; tools call a business system."`
	ID   string        `help:"The connector's id. The default is the folder's name."`
	printer
}

func (newCommand) Help() string {
	return examples("bulkhead connector new hello", "bulkhead connector new stock --kind tools")
}

func (c newCommand) Run() error {
	id := cmp.Or(c.ID, filepath.Base(c.Dir))
	if err := scaffold.Write(c.Dir, id, c.Kind); err != nil {
		return err
	}
	return c.print(fields{"id": id, "kind": c.Kind, "dir": c.Dir}, func() {
		fmt.Printf("Wrote the connector %s to %s. Next, in that folder:\n\n", id, c.Dir)
		fmt.Printf("  go test\n  bulkhead connector build .\n  bulkhead connector upload %s.wasm\n", id)
	})
}

// output has the flags of the commands that write a packed module.
type output struct {
	Output string `short:"o" type:"path" placeholder:"FILE" help:"File to write. The default is the connector's id with .wasm."`
	ID     string `help:"Use this id instead of the manifest's."`
	printer
}

func (o output) write(wasm []byte, m *abi.Manifest) error {
	m.ID = cmp.Or(o.ID, m.ID)
	packed, err := pack.Pack(wasm, m)
	if err != nil {
		return err
	}
	file := cmp.Or(o.Output, m.ID+".wasm")
	if err := os.WriteFile(file, packed, 0o644); err != nil {
		return err
	}
	return o.print(fields{"id": m.ID, "version": m.Version, "digest": moduleDigest(packed), "file": file}, func() {
		fmt.Printf("Wrote %s %s to %s\n", m.ID, m.Version, file)
	})
}

// moduleDigest returns the name by which a host knows a module's bytes.
func moduleDigest(wasm []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(wasm)) }

type buildCommand struct {
	Dir string `arg:"" type:"path" default:"." help:"Folder with the source and connector.json."`
	output
}

func (buildCommand) Help() string { return examples("bulkhead connector build . -o hello.wasm") }

func (c buildCommand) Run(ctx context.Context) error {
	wasm, err := pack.Build(ctx, c.Dir)
	if err != nil {
		return err
	}
	m, err := pack.Inspect(wasm)
	if err = cmp.Or(err, pack.CheckKind(wasm)); err != nil {
		return err
	}
	return c.write(wasm, m)
}

type packCommand struct {
	File     string `arg:"" type:"existingfile" help:"A core WebAssembly module."`
	Manifest string `required:"" type:"existingfile" placeholder:"JSON" help:"Its connector.json."`
	output
}

func (packCommand) Help() string {
	return examples("bulkhead connector pack module.wasm --manifest connector.json -o hello.wasm")
}

func (c packCommand) Run() error {
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	m, err := pack.ReadManifest(c.Manifest)
	// A wrong kind of file comes first, since no repair of the manifest could help.
	if err = cmp.Or(pack.CheckKind(wasm), err); err != nil {
		return err
	}
	return c.write(wasm, m)
}
