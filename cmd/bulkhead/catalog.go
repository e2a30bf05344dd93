package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
)

type catalogCommands struct {
	Export catalogExportCommand `cmd:"" help:"Print every connection as JSON, without secrets."`
	Import catalogImportCommand `cmd:"" help:"Save a file's connections in one transaction. Other connections are not changed."`
}

func (catalogCommands) Help() string {
	return examples("bulkhead catalog export > catalog.json", "bulkhead catalog import catalog.json")
}

type catalogExportCommand struct{ client }

func (c catalogExportCommand) Run(ctx context.Context) error {
	var file json.RawMessage
	if err := c.call(ctx, http.MethodGet, "/admin/api/catalog", nil, &file); err != nil {
		return err
	}
	return printJSON(file)
}

type catalogImportCommand struct {
	File     string `arg:"" help:"A catalog of version 1 or 2, or - for standard input."`
	Revision string `help:"Import only if the catalog still has this revision. The default is its current revision."`
	client
}

func (c catalogImportCommand) Run(ctx context.Context) error {
	data, err := readInput(c.File)
	if err != nil {
		return err
	}
	current := struct{ Revision string }{c.Revision}
	if c.Revision == "" {
		if err := c.call(ctx, http.MethodGet, "/admin/api/connections?limit=1", nil, &current); err != nil {
			return err
		}
	}
	var saved struct{ Connections int }
	if err := c.call(ctx, http.MethodPost, "/admin/api/catalog?revision="+url.QueryEscape(current.Revision), data, &saved); err != nil {
		return err
	}
	fmt.Println("Connections saved:", saved.Connections)
	return nil
}
