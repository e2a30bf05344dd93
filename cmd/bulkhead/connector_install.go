package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
)

const connectorsPath = "/admin/api/connectors"

func connectorPath(id string) string { return connectorsPath + "/" + url.PathEscape(id) }

func (c client) listConnectors(ctx context.Context) ([]registry.Connector, error) {
	var list struct{ Connectors []registry.Connector }
	err := c.call(ctx, http.MethodGet, connectorsPath, nil, &list)
	return list.Connectors, err
}

// findVersion looks a connector's version up by its name, or by a prefix of its digest.
func (c client) findVersion(ctx context.Context, id, name string) (registry.Version, error) {
	list, err := c.listConnectors(ctx)
	if err != nil {
		return registry.Version{}, err
	}
	var found []registry.Version
	prefix := strings.TrimPrefix(name, "sha256:")
	for _, connector := range list {
		for _, v := range connector.Versions {
			// A version such as "2" must not be mistaken for a digest prefix.
			byDigest := len(prefix) >= 7 && strings.HasPrefix(strings.TrimPrefix(v.Digest, "sha256:"), prefix)
			if v.ID == id && (v.Version == name || byDigest) {
				found = append(found, v)
			}
		}
	}
	if len(found) != 1 {
		return registry.Version{}, fmt.Errorf("%d versions of %s match %q; give a digest from `bulkhead connector list`", len(found), id, name)
	}
	return found[0], nil
}

func (c client) activate(ctx context.Context, v registry.Version, force bool) (active registry.Version, err error) {
	body, err := json.Marshal(registry.Activation{Digest: v.Digest, Force: force})
	if err == nil {
		err = c.call(ctx, http.MethodPost, connectorPath(v.ID)+"/activate", body, &active)
	}
	return active, err
}

func (c client) removeVersion(ctx context.Context, v registry.Version) error {
	return c.call(ctx, http.MethodDelete, connectorPath(v.ID)+"/versions/"+v.Digest, nil, nil)
}

type uploadCommand struct {
	File string `arg:"" type:"existingfile" help:"A packed module."`
	client
}

func (uploadCommand) Help() string {
	return "It becomes active unless it requests more permissions than the active version, or rejects a saved connection.\n\n" +
		examples("bulkhead connector upload hello.wasm")
}

func (c uploadCommand) Run(ctx context.Context) error {
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	var v registry.Version
	if err := c.call(ctx, http.MethodPost, connectorsPath, wasm, &v); err != nil {
		return err
	}
	if v.Active {
		fmt.Printf("%s %s is active (%s)\n", v.ID, v.Version, v.Digest)
		printCapabilities(v.Capabilities)
		return nil
	}
	fmt.Printf("%s %s is stored, and waits to be activated (%s)\n", v.ID, v.Version, v.Digest)
	printChanges(v)
	fmt.Printf("\nAccept it on the panel's Connectors page, or with:\n  bulkhead connector activate %s %s\n", v.ID, shortDigest(v.Digest))
	return nil
}

type listConnectorsCommand struct {
	JSON bool `help:"Print JSON."`
	client
}

func (listConnectorsCommand) Help() string {
	return examples("bulkhead connector list", "bulkhead connector list --json")
}

func (c listConnectorsCommand) Run(ctx context.Context) error {
	list, err := c.listConnectors(ctx)
	if err != nil {
		return err
	} else if c.JSON {
		return printJSON(list)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "CONNECTOR\tVERSION\tDIGEST\tSTATE\tSIGNED BY")
	for _, connector := range list {
		for _, v := range connector.Versions {
			state, signer := "stored", cmp.Or(v.TrustedAs, string(v.Signer), "nobody")
			if v.Active {
				state = "active"
			} else if len(v.Widens) > 0 {
				state = "asks for more"
			}
			if v.Bundled {
				signer = "(bundled)"
			}
			fmt.Fprintln(table, strings.Join([]string{v.ID, v.Version, shortDigest(v.Digest), state, printable(signer)}, "\t"))
		}
	}
	return table.Flush()
}

type activateCommand struct {
	ID      string `arg:"" help:"The connector."`
	Version string `arg:"" help:"A version, or the start of its digest."`
	Force   bool   `help:"Activate even if saved connections will stop until they are saved again."`
	client
}

func (activateCommand) Help() string {
	return examples("bulkhead connector activate hello 1.0.0", "bulkhead connector activate hello 3f9a1c07be52")
}

func (c activateCommand) Run(ctx context.Context) error {
	v, err := c.findVersion(ctx, c.ID, c.Version)
	if err == nil {
		err = c.call(ctx, http.MethodGet, connectorPath(v.ID)+"/versions/"+v.Digest, nil, &v)
	}
	if err != nil {
		return err
	}
	if len(v.Rejects) > 0 && !v.Active && !c.Force {
		printChanges(v)
		return fmt.Errorf("%s %s was not activated; fix those connections first, or add --force and fix them afterwards", v.ID, v.Version)
	}
	if v, err = c.activate(ctx, v, c.Force); err != nil {
		return err
	}
	fmt.Printf("%s %s is active (%s)\n", v.ID, v.Version, v.Digest)
	printChanges(v)
	return nil
}

type removeConnectorCommand struct {
	ID      string  `arg:"" help:"The connector."`
	Version *string `arg:"" optional:"" help:"A version, or the start of its digest. Without it, the whole connector is removed."`
	client
}

func (removeConnectorCommand) Help() string {
	return examples("bulkhead connector remove hello 0.1.0", "bulkhead connector remove hello")
}

func (c removeConnectorCommand) Run(ctx context.Context) (err error) {
	var v registry.Version
	if c.Version == nil {
		err = c.call(ctx, http.MethodDelete, connectorPath(c.ID), nil, nil)
	} else if v, err = c.findVersion(ctx, c.ID, *c.Version); err == nil {
		err = c.removeVersion(ctx, v)
	}
	if err == nil {
		fmt.Println(strings.TrimSpace("Removed " + c.ID + " " + v.Version))
	}
	return err
}

func printCapabilities(c pack.Capabilities) {
	printList("Network", c.Network)
	printList("Secrets", c.Secrets)
	printList("Webhooks", c.Inbound)
	printList("Also", c.Features)
}

// printChanges prints the permissions that a version adds, and the saved connections that it rejects.
func printChanges(v registry.Version) {
	printList("It asks for more than the version that it replaces", v.Widens)
	var rejects []string
	for _, use := range v.Rejects {
		rejects = append(rejects, use.Connection+": "+use.Cause)
	}
	printList("These connections do not run on it until they are saved again", rejects)
}

func printList(heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Printf("\n%s\n", heading)
	}
	for _, line := range lines {
		fmt.Println("  " + printable(line))
	}
}

// shortDigest returns a prefix of a digest that is long enough to identify a version.
func shortDigest(digest string) string {
	return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:"))
}
