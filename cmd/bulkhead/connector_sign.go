package main

import (
	"cmp"
	"crypto/ed25519"
	"fmt"
	"os"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
)

type connectorKeygenCommand struct {
	Name string `arg:"" default:"signing" help:"The files are NAME.key and NAME.pub."`
}

func (connectorKeygenCommand) Help() string { return examples("bulkhead connector keygen acme") }

func (c connectorKeygenCommand) Run() error {
	public, private, err := pack.GenerateKey()
	if err != nil {
		return err
	}
	name := strings.TrimSuffix(c.Name, ".key")
	if err := writeKey(name+".key", private); err != nil {
		return err
	}
	if err := os.WriteFile(name+".pub", []byte(public+"\n"), 0o644); err != nil {
		return err
	}
	fmt.Printf("Wrote %[1]s.key, which you keep secret, and %[1]s.pub, which operators add to their trusted keys:\n\n  %s\n", name, public)
	return nil
}

func readSigningKey(file string) (ed25519.PrivateKey, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	key, err := pack.ParsePrivateKey(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return key, nil
}

type connectorSignCommand struct {
	File   string `arg:"" type:"existingfile" help:"A packed module."`
	Key    string `required:"" type:"existingfile" placeholder:"FILE" help:"The private key."`
	Output string `short:"o" type:"path" placeholder:"FILE" help:"File to write. The default is the module itself."`
}

func (connectorSignCommand) Help() string {
	return "The signature goes into the module, and covers its code and its manifest.\n\n" + examples("bulkhead connector sign hello.wasm --key acme.key")
}

func (c connectorSignCommand) Run() error {
	key, err := readSigningKey(c.Key)
	if err != nil {
		return err
	}
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	if wasm, err = pack.Sign(wasm, key); err != nil {
		return err
	}
	signer, err := pack.Signer(wasm)
	if err != nil {
		return err
	}
	file := cmp.Or(c.Output, c.File)
	if err := os.WriteFile(file, wasm, 0o644); err != nil {
		return err
	}
	fmt.Printf("Signed %s with %s\n", file, signer)
	return nil
}
