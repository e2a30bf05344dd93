package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

type catalogCommands struct {
	Export catalogExportCommand `cmd:"" help:"Print every connection as JSON, without secrets."`
	Import catalogImportCommand `cmd:"" help:"Show what a file would change, and save its connections in one transaction. Other connections are not changed."`
}

func (catalogCommands) Help() string {
	return examples("bulkhead catalog export > catalog.json", "bulkhead catalog import catalog.json")
}

type catalogExportCommand struct {
	client
	printer
}

func (c catalogExportCommand) Run(ctx context.Context) error {
	var file json.RawMessage
	if err := c.call(ctx, http.MethodGet, "/admin/api/catalog", nil, &file); err != nil {
		return err
	}
	return printJSON(file)
}

type catalogImportCommand struct {
	File     string `arg:"" help:"A catalog of version 1 or 2, or - for standard input."`
	Revision string `help:"Import only if the catalog still has this revision."`
	DryRun   bool   `xor:"answer" help:"Only show what would change."`
	Confirm  string `xor:"answer" placeholder:"CODE" help:"Apply the changes that an earlier run showed with this code, and no others."`
	Yes      bool   `xor:"answer" help:"Overwrite saved connections without asking, whoever has changed them."`
	client
	printer
}

func (c catalogImportCommand) Run(ctx context.Context) error {
	data, err := readInput(c.File)
	if err != nil {
		return err
	}
	var preview catalog.ImportPreview
	if err := c.call(ctx, http.MethodPost, "/admin/api/catalog/preview", data, &preview); err != nil {
		return err
	}
	if c.Revision != "" && c.Revision != preview.Revision {
		return catalog.ErrStale
	}
	if !c.JSON {
		printPreview(preview)
	}
	if c.DryRun {
		return c.print(preview, func() { fmt.Println("To apply exactly this, run again with --confirm", preview.Code) })
	}
	if preview.NeedsConfirmation && c.Confirm == "" && !c.Yes && (c.File == "-" || c.JSON || !agreed(ctx, "Import these changes?")) {
		err := fault.New(fault.Conflict, "confirmation_required", "nothing was imported; to apply exactly these changes, run again with --confirm %s", preview.Code)
		return c.fail(err, preview, func() {})
	}
	var saved catalog.Imported
	query := url.Values{"revision": {preview.Revision}, "confirm": {cmp.Or(c.Confirm, preview.Code)}}
	if err := c.call(ctx, http.MethodPost, "/admin/api/catalog?"+query.Encode(), data, &saved); err != nil {
		return err
	}
	return c.print(saved, func() { fmt.Println("Connections saved:", len(saved.Changes)) })
}

func printPreview(preview catalog.ImportPreview) {
	for _, change := range preview.Changes {
		fmt.Println(strings.Join(change.Lines, "\n  "))
	}
	if len(preview.Changes) == 0 {
		fmt.Println("Nothing changes.")
	} else if preview.Outdated && preview.NeedsConfirmation {
		fmt.Println("The catalog has changed since this file was exported, so this may undo someone's edit.")
	}
}

// agreed asks the person at the terminal. Without a terminal the answer is no.
func agreed(ctx context.Context, question string) bool {
	if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return false
	}
	fmt.Print(question, " [y/N] ")
	answers := make(chan string, 1)
	// A read of the terminal cannot be cancelled, so after an interrupt this ends with the process.
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
