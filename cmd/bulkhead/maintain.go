package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
)

type backupCommand struct {
	File    string `arg:"" type:"path" help:"New file for the archive."`
	WithKey bool   `help:"Include the master key. Whoever has the archive can then read every secret."`
	storage
}

func (backupCommand) Help() string {
	return "It is safe to run while hosts are serving.\n\n" + examples("bulkhead backup bulkhead-$(date +%F).gz")
}

func (c backupCommand) Run(ctx context.Context) error {
	fmt.Fprintln(os.Stderr, "Reading the database…")
	header, err := host.Backup(ctx, c.config(), c.File, c.WithKey)
	if err == nil {
		fmt.Printf("Wrote %s\n%s\nLeft out: %s.\n", c.File, header.Note, strings.Join(header.LeftOut, "; "))
	}
	return err
}

type restoreCommand struct {
	File string `arg:"" type:"existingfile" help:"An archive from bulkhead backup."`
	storage
}

func (restoreCommand) Help() string {
	return "The master key comes from BULKHEAD_MASTER_KEY, from master.key in the data directory, or from an archive that has it.\n\n" +
		examples("bulkhead restore bulkhead-2030-01-31.gz --data /srv/bulkhead")
}

func (c restoreCommand) Run(ctx context.Context) error {
	archive, err := os.Open(c.File)
	if err != nil {
		return err
	}
	defer archive.Close()
	fmt.Fprintln(os.Stderr, "Checking the archive, and then loading it…")
	header, err := host.Restore(ctx, c.config(), archive)
	if err == nil {
		fmt.Printf("Restored the backup of %s.\nSends that were queued are now unknown, open writes need reconciliation, and local agents must log in again.\n",
			header.CreatedAt.Format(time.RFC3339))
	}
	return err
}

type rotateKeyCommand struct{ storage }

func (rotateKeyCommand) Help() string {
	return "Stop every replica first. If it is interrupted, run it again. A key file is replaced with a generated key; " +
		"for a key in BULKHEAD_MASTER_KEY, give the new one in BULKHEAD_NEW_MASTER_KEY.\n\n" + examples("bulkhead rotate-key --data /srv/bulkhead")
}

func (c rotateKeyCommand) Run(ctx context.Context) error {
	newKey := os.Getenv("BULKHEAD_NEW_MASTER_KEY")
	fmt.Fprintln(os.Stderr, "Re-encrypting all secrets…")
	values, err := host.RotateKey(ctx, c.config(), newKey)
	if err != nil {
		return err
	}
	fmt.Printf("The new key is in force; %d values were re-encrypted.\n", values)
	if newKey == "" {
		fmt.Println("Copy master.key to every replica, and to wherever you keep it. The old one is now master.key.previous: earlier backups need it.")
	} else {
		fmt.Println("Set BULKHEAD_MASTER_KEY to it on every replica. Earlier backups need the old one.")
	}
	return nil
}

type doctorCommand struct {
	storage
	PublicURL string `env:"BULKHEAD_PUBLIC_URL" placeholder:"URL" help:"Address at which people and platforms should reach the host."`
	JSON      bool   `help:"Print JSON."`
}

func (doctorCommand) Help() string {
	return examples("bulkhead doctor", "bulkhead doctor --public-url https://bulkhead.example.com --json")
}

func (c doctorCommand) Run(ctx context.Context) (err error) {
	config := c.config()
	config.PublicURL = c.PublicURL
	findings := host.Doctor(ctx, config)
	if c.JSON {
		err = printJSON(findings)
	} else {
		for _, f := range findings {
			fmt.Printf("%-8s %s: %s\n", f.Status, f.Check, f.Message)
		}
	}
	if slices.ContainsFunc(findings, func(f host.Finding) bool { return f.Status == "failed" }) {
		return errors.New("a check failed")
	}
	return err
}
