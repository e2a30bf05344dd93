package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
)

type releaseCommands struct {
	Keygen releaseKeygenCommand `cmd:"" help:"Make a key pair for signing releases."`
	Sign   releaseSignCommand   `cmd:"" help:"Sign the binaries in a folder, which can then be served as an update source."`
}

func (releaseCommands) Help() string {
	return examples("bulkhead release keygen release.key", "bulkhead release sign dist v1.2.0 --key release.key")
}

type releaseKeygenCommand struct {
	File string `arg:"" type:"path" help:"New file for the private key."`
	printer
}

func (c releaseKeygenCommand) Run() error {
	public, private := update.GenerateKey()
	if err := writeKey(c.File, []byte(private+"\n")); err != nil {
		return err
	}
	return c.print(fields{"public_key": public, "key_file": c.File}, func() { fmt.Println("The public key, for the panel's Host page:", public) })
}

type releaseSignCommand struct {
	Dir     string `arg:"" type:"existingdir" help:"Folder with files named bulkhead-OS-ARCH."`
	Version string `arg:"" help:"The version that the binaries report, such as v1.2.0."`
	Key     string `required:"" type:"existingfile" placeholder:"FILE" help:"The private key."`
	printer
}

func (c releaseSignCommand) Run() error {
	key, err := readInput(c.Key)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(c.Dir)
	if err != nil {
		return err
	}
	binaries := map[string]string{}
	for _, entry := range entries {
		if parts := strings.Split(entry.Name(), "-"); len(parts) == 3 && parts[0] == "bulkhead" && filepath.Ext(entry.Name()) == "" {
			binaries[parts[1]+"/"+parts[2]] = entry.Name()
		}
	}
	if len(binaries) == 0 {
		return fmt.Errorf("%s has no file with a name such as bulkhead-linux-amd64; `just dist` makes them", c.Dir)
	}
	if _, err := update.Sign(c.Dir, c.Version, string(key), binaries); err != nil {
		return err
	}
	return c.print(fields{"version": c.Version, "dir": c.Dir, "binaries": binaries}, func() {
		fmt.Printf("Signed %s for %d platforms: %s and %s are in %s\n", c.Version, len(binaries), update.ManifestName, update.SignatureName, c.Dir)
	})
}
