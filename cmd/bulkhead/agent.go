package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/bulkhead-host/bulkhead/cmd/bulkhead/localagent"
	"github.com/bulkhead-host/bulkhead/runtime/route"
)

type agentCommands struct {
	Login  agentLoginCommand  `cmd:"" help:"Authorize this machine, with the connection settings from the panel."`
	MCP    agentMCPCommand    `cmd:"" name:"mcp" help:"Serve the tools of one or more logins to an MCP client over stdio."`
	List   agentListCommand   `cmd:"" help:"List the logins, and ask each one's host whether it is still good."`
	Logout agentLogoutCommand `cmd:"" help:"Revoke a login, and delete its tokens."`
}

func (agentCommands) Help() string {
	return examples("bulkhead agent login orders.json", "bulkhead agent mcp orders")
}

// logins has the flag of the commands that use the token file.
type logins struct {
	Logins localagent.File `env:"BULKHEAD_LOGINS" default:"${logins}" type:"path" help:"File that stores the tokens."`
}

func defaultLogins() string {
	dir, _ := os.UserConfigDir() // If there is none, the path is relative to the working directory.
	return filepath.Join(dir, "bulkhead", "logins.json")
}

type agentLoginCommand struct {
	File string `arg:"" help:"The connection settings, or - for standard input."`
	Name string `help:"Name for the login, such as for a second account. The default is its connectionName."`
	logins
	printer
}

func (c agentLoginCommand) Run(ctx context.Context) error {
	data, err := readInput(c.File)
	if err != nil {
		return err
	}
	settings, err := localagent.ParseSettings(data)
	if err != nil {
		return fmt.Errorf("%s: %w", c.File, err)
	}
	name := cmp.Or(c.Name, settings.ConnectionName, settings.Route)
	if err := c.Logins.Login(ctx, name, settings, func(address string) {
		c.event("authorize", fields{"url": address}, func() {
			fmt.Printf("Open this address in a browser on this machine, and authorize the agent:\n\n  %s\n\n", printable(address))
		})
	}); err != nil {
		return err
	}
	config := fields{"mcpServers": fields{"bulkhead": fields{"command": "bulkhead", "args": []string{"agent", "mcp", name}}}}
	c.event("logged_in", fields{"name": name, "mcp_config": config}, func() {
		fmt.Printf("Logged in as %q. Add this to your MCP client's configuration:\n\n", name)
		err = printJSON(config)
	})
	return err
}

type agentMCPCommand struct {
	Names []string `arg:"" name:"name" help:"Names of logins."`
	logins
	printer
}

func (c agentMCPCommand) Run(ctx context.Context) error {
	if err := c.Logins.Serve(ctx, c.Names, currentVersion(), &mcp.StdioTransport{}); ctx.Err() == nil {
		return err
	}
	return nil
}

type agentListCommand struct {
	logins
	printer
}

func (c agentListCommand) Run(ctx context.Context) error {
	list, err := c.Logins.List(ctx)
	if err != nil {
		return err
	} else if c.JSON {
		return printJSON(list)
	}
	for _, name := range slices.Sorted(maps.Keys(list)) {
		login := list[name]
		line := fmt.Sprintf("%s: the route %s at %s: %s", name, login.Route, login.HubURL, login.Status)
		if login.Detail != "" {
			line += ": " + login.Detail
		}
		if login.Status == route.LoginRevoked || login.Status == route.LoginExpired {
			line += "; run `bulkhead agent login` again"
		}
		fmt.Println(printable(line))
	}
	return nil
}

type agentLogoutCommand struct {
	Name string `arg:"" help:"Name of a login."`
	logins
	printer
}

func (c agentLogoutCommand) Run(ctx context.Context) error {
	if err := c.Logins.Logout(ctx, c.Name); err != nil {
		return err
	}
	return c.print(fields{"name": c.Name}, func() {})
}
