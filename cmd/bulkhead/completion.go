package main

import (
	"fmt"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/willabides/kongplete"
)

type completionCommand struct {
	Uninstall bool `hidden:"" help:"This has no effect. To uninstall, remove the line from your shell's profile."`
	printer
}

func (c completionCommand) Run(parsed *kong.Context) error {
	// The library prints the script and exits, so it gets a parser that does neither.
	var script strings.Builder
	parser := *parsed.Kong
	parser.Stdout, parser.Exit = &script, func(int) {}
	if err := new(kongplete.InstallCompletions).BeforeApply(&kong.Context{Kong: &parser}); err != nil {
		return err
	}
	return c.print(fields{"script": script.String()}, func() { fmt.Print(script.String()) })
}
