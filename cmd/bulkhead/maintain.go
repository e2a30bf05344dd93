package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

type backupCommand struct {
	File              string `arg:"" type:"path" help:"New file for the archive."`
	WithKey           bool   `help:"Include the master key. Whoever has the archive can then read every message and secret."`
	KeyFile           string `type:"path" placeholder:"FILE" help:"Also write the master key to this file. A key file that has never been exported is written beside the archive."`
	WorkspaceRoot     string `env:"BULKHEAD_WORKSPACE_ROOT" type:"path" placeholder:"DIR" help:"Folder of the workspaces. The default is the one that the host last started with."`
	WithoutWorkspaces bool   `help:"Leave out the workspaces, with their instructions and memory."`
	storage
	printer
}

func (backupCommand) Help() string {
	return "It is safe to run while hosts are serving. The archive is sealed under the master key.\n\n" + examples("bulkhead backup bulkhead-$(date +%F).backup")
}

func (c backupCommand) Run(ctx context.Context) error {
	progress("Reading the database and the workspaces…")
	config := c.config()
	config.WorkspaceRoot = c.WorkspaceRoot
	notes, err := host.Backup(ctx, config, c.File, host.BackupOptions{WithKey: c.WithKey, KeyFile: c.KeyFile, WithoutWorkspaces: c.WithoutWorkspaces})
	if err != nil {
		return err
	}
	return c.report(notes)
}

// report fails if the archive lacks files that it should hold. The archive is kept all the same.
func (c backupCommand) report(notes []string) error {
	result, text := fields{"file": c.File, "notes": notes}, func() { printNotes("Wrote "+c.File, notes) }
	if slices.ContainsFunc(notes, func(note string) bool { return strings.HasPrefix(note, maintenance.UnreadableNote) }) {
		return c.fail(fault.New(fault.Conflict, "incomplete", "the backup was written, but lacks files that could not be read"), result, text)
	}
	return c.print(result, text)
}

// printNotes cleans each line, since a note may name a file that an agent made.
func printNotes(first string, notes []string) {
	fmt.Println(first)
	for _, note := range notes {
		fmt.Println(printable(note))
	}
}

type restoreCommand struct {
	File          string   `arg:"" type:"existingfile" help:"An archive from bulkhead backup."`
	Key           []string `type:"path" sep:"none" placeholder:"PATH" help:"A key file, or a data directory or other folder with keys, in which to look for the archive's key. Repeatable."`
	Move          bool     `help:"The original host has stopped for good, so let its open work carry on here, with no hold. Only for a backup of a stopped host."`
	WorkspaceRoot string   `env:"BULKHEAD_WORKSPACE_ROOT" type:"path" placeholder:"DIR" help:"Folder for the workspaces. The default is in the data directory."`
	storage
	printer
}

func (restoreCommand) Help() string {
	return "The archive's key is looked for in BULKHEAD_MASTER_KEY, in the data directory with its retired keys, beside the archive, in --key, and in the archive. " +
		"The restored host is held until `bulkhead hold release`. If the command is interrupted, run it again.\n\n" +
		examples("bulkhead restore bulkhead-2030-01-31.backup --data /srv/bulkhead --key /media/keys", "bulkhead restore last.backup --move --database-url postgres://db.example.com/bulkhead")
}

func (c restoreCommand) Run(ctx context.Context) error {
	progress("Checking the archive, and then loading it…")
	config := c.config()
	config.WorkspaceRoot = c.WorkspaceRoot
	restored, err := host.Restore(ctx, config, c.File, host.RestoreOptions{Keys: c.Key, Move: c.Move})
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(fields{"held": !restored.Moved, "notes": orEmpty(restored.Notes), "review": restored.Review})
	} else if !restored.Moved {
		printNotes("Restored the backup. Sends that were queued are now unknown, open writes need reconciliation, and local agents must log in again.", append(restored.Notes, ""))
		return c.printHold(restored.Review)
	}
	printNotes("Restored the backup. Queued turns and sends, pending approvals and logins carry on.", append(restored.Notes, ""))
	err = printReview(restored.Review)
	fmt.Println("\nThe host is released. Start it, and do not start the original again.")
	return err
}

type rotateKeyCommand struct {
	storage
	printer
}

func (rotateKeyCommand) Help() string {
	return "Stop every replica first. If it is interrupted, run it again: that finishes it, and starts no other rotation. A key file is replaced with a generated key; " +
		"for a key in BULKHEAD_MASTER_KEY, give the new one in BULKHEAD_NEW_MASTER_KEY.\n\n" + examples("bulkhead rotate-key --data /srv/bulkhead")
}

func (c rotateKeyCommand) Run(ctx context.Context) error {
	newKey := os.Getenv("BULKHEAD_NEW_MASTER_KEY")
	progress("Re-encrypting all secrets…")
	var rotation fields
	err := host.RotateKey(ctx, c.config(), newKey, func(r host.Rotation) {
		rotation = fields{"key_id": r.KeyID, "values": r.Values, "damaged": orEmpty(r.Damaged), "resumed": r.Resumed}
		if !c.JSON {
			printRotation(r, newKey == "")
		}
	})
	if err != nil {
		return err
	}
	return c.print(rotation, func() {})
}

func printRotation(r host.Rotation, keyFile bool) {
	if r.Resumed {
		fmt.Printf("An earlier run had re-encrypted everything, and this one finished its work. The new key, %s, is in force.\n", r.KeyID)
	} else {
		fmt.Printf("The new key, %s, is in force; %d values were re-encrypted.\n", r.KeyID, r.Values)
	}
	for _, value := range r.Damaged {
		fmt.Printf("The value %s is damaged, and was left as it was.\n", value)
	}
	if keyFile {
		fmt.Println("Copy master.key to every replica, and take a backup, which exports it. The old key is master.key.previous.")
	} else {
		fmt.Println("Set BULKHEAD_MASTER_KEY to it on every replica.")
	}
	fmt.Println("Earlier backups need the earlier keys. Each is kept in the database, and in the folder retired-keys of the data directory.")
}

type doctorCommand struct {
	storage
	PublicURL string `env:"BULKHEAD_PUBLIC_URL" placeholder:"URL" help:"Address at which people and platforms should reach the host."`
	printer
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
		return &partialError{error: errors.New("a check failed"), printed: true}
	}
	return err
}
