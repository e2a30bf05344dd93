package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
)

type holdCommands struct {
	Show    holdShowCommand    `cmd:"" help:"List what came back, with the code that releases the host."`
	Drop    holdDropCommand    `cmd:"" help:"Take out what must not come back."`
	Release holdReleaseCommand `cmd:"" help:"Let the host run."`
}

func (holdCommands) Help() string {
	return "A restored host does nothing until it is released. These commands use the database directly, whether or not the host is running.\n\n" +
		examples("bulkhead hold show", "bulkhead hold drop token 12 14", "bulkhead hold drop connection --all", "bulkhead hold release 1a2b3c4d")
}

type holdShowCommand struct {
	storage
	printer
}

func (c holdShowCommand) Run(ctx context.Context) error {
	review, err := host.ShowHold(ctx, c.config())
	if err != nil {
		return err
	} else if c.JSON {
		return printJSON(review)
	}
	return c.printHold(review)
}

type holdDropCommand struct {
	Kind  string   `arg:"" help:"A kind from the list, such as token."`
	Names []string `arg:"" optional:"" help:"The items' names, from the list's first column."`
	All   bool     `help:"Drop every item of the kind."`
	storage
	printer
}

func (c holdDropCommand) Run(ctx context.Context) error {
	if c.All == (len(c.Names) > 0) {
		return errors.New("give either the names to drop, or --all")
	}
	review, err := host.DropRestored(ctx, c.config(), c.Kind, c.Names)
	if err != nil {
		return err
	} else if c.JSON {
		return printJSON(review)
	}
	return c.printHold(review)
}

type holdReleaseCommand struct {
	Code string `arg:"" help:"The code at the end of what bulkhead hold show prints."`
	storage
	printer
}

func (c holdReleaseCommand) Run(ctx context.Context) error {
	if err := host.Release(ctx, c.config(), c.Code); err != nil {
		return err
	}
	return c.print(fields{"held": false}, func() {
		fmt.Println("The host is released. Each replica that is running starts its work by itself.")
	})
}

func printReview(review maintenance.Review) error {
	fmt.Printf("This came back with the backup of %s, even if it was removed or revoked since:\n", review.BackupTakenAt.UTC().Format(time.RFC3339))
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	var empty []string
	for _, group := range review.Groups {
		if len(group.Items) == 0 {
			empty = append(empty, group.Kind)
			continue
		}
		fmt.Fprintf(table, "\n%s: %s. Dropping %s.\n", group.Kind, group.Meaning, group.Dropping)
		for _, item := range group.Items {
			fmt.Fprintf(table, "  %s\t%s\n", printable(item.Name), printable(item.Detail))
		}
	}
	if len(empty) > 0 {
		fmt.Fprintf(table, "\nNone of these kinds: %s.\n", strings.Join(empty, ", "))
	}
	if len(review.Unanswered) > 0 {
		fmt.Fprintln(table, "\nThese conversations were waiting for the agent, which will not answer them, since the original may have:")
	}
	for _, conversation := range review.Unanswered {
		fmt.Fprintf(table, "  %s\n", printable(conversation))
	}
	return table.Flush()
}

func (s storage) printHold(review maintenance.Review) error {
	if err := printReview(review); err != nil {
		return err
	}
	// The URL may hold a password, so it is not printed.
	flags := "--data '" + strings.ReplaceAll(s.Data, "'", `'\''`) + "'"
	if s.DatabaseURL != "" {
		flags = "--database-url URL"
	}
	_, err := fmt.Printf(`
The host is held. If the original is still running, stop it, or drop every connection, drive and wake-up here.

  bulkhead hold drop KIND NAME... %[1]s
  bulkhead hold release %[2]s %[1]s
`, flags, review.Code)
	return err
}
