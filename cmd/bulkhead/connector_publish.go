package main

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"oras.land/oras-go/v2/registry/remote/credentials"

	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
)

type connectorKeygenCommand struct {
	Name string `arg:"" default:"signing" help:"The files are NAME.key and NAME.pub."`
	printer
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
	return c.print(fields{"public_key": public, "key_file": name + ".key", "public_file": name + ".pub"}, func() {
		fmt.Printf("Wrote %[1]s.key, which you keep secret, and %[1]s.pub, which operators add to their trusted keys:\n\n  %s\n", name, public)
	})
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
	printer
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
	return c.print(fields{"file": file, "digest": moduleDigest(wasm), "signer": signer}, func() { fmt.Printf("Signed %s with %s\n", file, signer) })
}

const (
	registryTimeout = 10 * time.Minute
	registryHelp    = "It signs in with BULKHEAD_REGISTRY_USERNAME and BULKHEAD_REGISTRY_PASSWORD, or else with the credentials that `docker login` saved.\n\n"
)

func registryClient(ctx context.Context, text string) (c oci.Client, err error) {
	if c.Reference, err = oci.ParseReference(text); err != nil {
		return c, err
	}
	c.Credential.Username = strings.TrimSpace(os.Getenv("BULKHEAD_REGISTRY_USERNAME"))
	c.Credential.Password = strings.TrimSpace(os.Getenv("BULKHEAD_REGISTRY_PASSWORD"))
	if (c.Credential.Username == "") != (c.Credential.Password == "") {
		return c, errors.New("set both BULKHEAD_REGISTRY_USERNAME and BULKHEAD_REGISTRY_PASSWORD, or neither")
	} else if c.Credential.Username != "" {
		return c, nil
	}
	store, err := credentials.NewStoreFromDocker(credentials.StoreOptions{})
	if err == nil {
		c.Credential, err = store.Get(ctx, credentials.ServerAddressFromRegistry(c.Reference.Registry()))
	}
	if err != nil {
		// The error is not printed, since it may quote a stored credential.
		progress("Docker's logins cannot be read, so no credentials are sent.")
	}
	return c, nil
}

type pushCommand struct {
	File      string `arg:"" type:"existingfile" help:"A packed module."`
	Reference string `arg:"" help:"Registry, repository and tag. The default tag is the connector's version."`
	printer
}

func (pushCommand) Help() string {
	return registryHelp + examples("bulkhead connector push hello.wasm registry.example.com/acme/hello")
}

func (c pushCommand) Run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	registry, err := registryClient(ctx, c.Reference)
	if err != nil {
		return err
	}
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	pinned, err := registry.Push(ctx, wasm)
	if err != nil {
		return err
	}
	return c.print(fields{"reference": fmt.Sprint(pinned)}, func() { fmt.Println("Pushed", pinned) })
}

type pullCommand struct {
	Reference string `arg:"" help:"Registry, repository, and a tag or digest."`
	Output    string `short:"o" type:"path" placeholder:"FILE" help:"File to write. The default is the connector's id with .wasm."`
	printer
}

func (pullCommand) Help() string {
	return registryHelp + examples("bulkhead connector pull registry.example.com/acme/hello:1.0.0",
		"bulkhead connector pull registry.example.com/acme/hello@sha256:… -o hello.wasm")
}

func (c pullCommand) Run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	registry, err := registryClient(ctx, c.Reference)
	if err != nil {
		return err
	}
	wasm, pinned, err := registry.Pull(ctx)
	if err != nil {
		return err
	}
	m, signer, err := identify(wasm)
	if err != nil {
		return err
	}
	file := cmp.Or(c.Output, m.ID+".wasm")
	if err := os.WriteFile(file, wasm, 0o644); err != nil {
		return err
	}
	pulled := fields{"reference": fmt.Sprint(pinned), "id": m.ID, "version": m.Version, "digest": moduleDigest(wasm), "signer": signer, "file": file}
	return c.print(pulled, func() {
		fmt.Printf("Pulled %s\nWrote %s %s to %s, signed by %s\n", pinned, m.ID, m.Version, file, cmp.Or(signer, "nobody"))
	})
}
