// Bulkhead connects AI agents to chat platforms and business systems through
// WebAssembly connectors. This package is its command line.
//
// Start with the commands type. Each command is a struct whose tags declare its
// flags and whose Run method does the work. A command that embeds storage opens the
// database itself, and one that embeds client calls a running host's API. Each embeds printer,
// and returns an error unless it did all that was asked. serve.go starts the host;
// the agent commands run on a user's machine, in localagent.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"unicode"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/host"
)

// version is set by `just dist`.
var version string

type commands struct {
	Serve      serveCommand      `cmd:"" help:"Run the host."`
	Connector  connectorCommands `cmd:"" help:"Build, inspect and install connectors."`
	Catalog    catalogCommands   `cmd:"" help:"Export and import connections."`
	Agent      agentCommands     `cmd:"" help:"Connect an agent on this machine to business systems."`
	Release    releaseCommands   `cmd:"" help:"Sign releases for hosts that update themselves."`
	Operator   operatorCommands  `cmd:"" help:"List and add operators, and reset a lost password."`
	Backup     backupCommand     `cmd:"" help:"Write a sealed backup of the database and the workspaces."`
	Restore    restoreCommand    `cmd:"" help:"Restore a backup into an empty database."`
	Hold       holdCommands      `cmd:"" help:"See what a restore brought back, and release the host."`
	RotateKey  rotateKeyCommand  `cmd:"" help:"Re-encrypt all secrets with a new master key."`
	Doctor     doctorCommand     `cmd:"" help:"Check the database, the key, the clock, external programs and the public URL."`
	Completion completionCommand `cmd:"" help:"Print the line that enables tab completion, for your shell's profile."`
	Version    versionCommand    `cmd:"" help:"Print the version."`
}

func main() {
	host.RunChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the process at once.
	context.AfterFunc(ctx, stop)

	parser := kong.Must(&commands{}, kong.Name("bulkhead"),
		kong.Description("Connects AI agents to chat platforms and business systems through sandboxed connectors.\n\n"+
			examples("bulkhead serve", "bulkhead connector new hello", "bulkhead connector build --help")),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}), kong.ShortUsageOnError(),
		kong.Vars{"data": defaultDataDir(), "logins": defaultLogins()}, kong.BindTo(ctx, (*context.Context)(nil)))
	kongplete.Complete(parser)
	args := os.Args[1:]
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "--version":
		// --version is not a real flag: every command would inherit it, and exit with success without doing its work.
		args[0] = "version"
	}
	command, err := parser.Parse(args)
	if err != nil && asksForJSON(args) {
		printFailure(err, "usage")
		parser.Stdout = os.Stderr // The usage is not JSON.
	}
	parser.FatalIfErrorf(err)
	if err := command.Run(); err != nil {
		if asksForJSON(args) {
			printFailure(err, "failed")
		}
		parser.Fatalf("%s", fault.Plain(err))
	}
}

type versionCommand struct{ printer }

func (c versionCommand) Run() error {
	return c.print(fields{"version": currentVersion()}, func() { fmt.Println("bulkhead", currentVersion()) })
}

func currentVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

// readInput reads a file, or standard input if the path is "-".
func readInput(path string) ([]byte, error) {
	if path == "-" {
		return io.ReadAll(os.Stdin)
	}
	return os.ReadFile(path)
}

// writeKey creates a file that only its owner can read. It never overwrites one.
func writeKey(path string, key []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already, and is kept; choose another name", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(key)
	return errors.Join(err, file.Close())
}

// examples formats the last section of a command's help. Kong does not wrap indented lines.
func examples(commands ...string) string { return "Examples:\n\n  " + strings.Join(commands, "\n  ") }

// printable replaces control characters, with which untrusted text could hide lines on the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}
