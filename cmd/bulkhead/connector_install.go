package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const connectorsPath = "/admin/api/connectors"

func connectorPath(id string) string { return connectorsPath + "/" + url.PathEscape(id) }

func (c client) listConnectors(ctx context.Context) ([]release.Connector, error) {
	var list release.Connectors
	err := c.call(ctx, http.MethodGet, connectorsPath, nil, &list)
	return list.Connectors, err
}

func (c client) findConnector(ctx context.Context, id string) (release.Connector, error) {
	list, err := c.listConnectors(ctx)
	if i := slices.IndexFunc(list, func(connector release.Connector) bool { return connector.ID == id }); i >= 0 {
		return list[i], nil
	}
	return release.Connector{}, cmp.Or[error](err, fault.New(fault.NotFound, "connector_not_found", "no connector %q is installed; see `bulkhead connector list`", id))
}

// isNamed reports whether a text is a version's name, or a prefix of its digest.
func isNamed(v release.Compared, name string) bool {
	// A version such as "2" must not be mistaken for a digest prefix.
	prefix := strings.TrimPrefix(name, "sha256:")
	return v.Version == name || len(prefix) >= 7 && strings.HasPrefix(strings.TrimPrefix(v.Digest, "sha256:"), prefix)
}

func versionsNamed(connector release.Connector, name string) []release.Compared {
	return slices.DeleteFunc(slices.Clone(connector.Versions), func(v release.Compared) bool { return !isNamed(v, name) })
}

func findVersion(connector release.Connector, name string) (release.Compared, error) {
	switch found := versionsNamed(connector, name); len(found) {
	case 0:
		return release.Compared{}, fault.New(fault.NotFound, "not_found", "%s has no version %q; see `bulkhead connector list`", connector.ID, name)
	case 1:
		return found[0], nil
	default:
		return release.Compared{}, fault.New(fault.NotFound, "not_found", "%d modules of %s match %q; give a digest from `bulkhead connector list`", len(found), connector.ID, name)
	}
}

// findToRelease is findVersion, but of the copies of one module it takes the only one that is signed.
func findToRelease(connector release.Connector, name string) (release.Compared, error) {
	found := versionsNamed(connector, name)
	mayDiffer := slices.ContainsFunc(found, func(v release.Compared) bool { return v.Version != name || v.Bundled || v.IsDev() })
	if signed := slices.DeleteFunc(found, func(v release.Compared) bool { return v.Signer == "" }); len(signed) == 1 && !mayDiffer {
		return signed[0], nil
	}
	return findVersion(connector, name)
}

func (c client) upload(ctx context.Context, wasm []byte, activate bool) (review release.Review, err error) {
	err = c.call(ctx, http.MethodPost, connectorsPath+"?activate="+strconv.FormatBool(activate), wasm, &review)
	return review, err
}

func (c client) removeVersion(ctx context.Context, v release.Compared) error {
	return c.call(ctx, http.MethodDelete, connectorPath(v.ID)+"/versions/"+v.Digest, nil, nil)
}

type uploadCommand struct {
	File     string `arg:"" type:"existingfile" help:"A packed module."`
	Activate bool   `negatable:"" default:"true" help:"Activate it, unless it needs an operator. With --no-activate it is only stored."`
	client
	printer
}

func (uploadCommand) Help() string {
	return "It fails if the version is stored but not active: because it needs an operator, or because it did not work and was rolled back.\n\n" +
		examples("bulkhead connector upload hello.wasm", "bulkhead connector upload hello.wasm --no-activate")
}

func (c uploadCommand) Run(ctx context.Context) error {
	wasm, err := os.ReadFile(c.File)
	if err != nil {
		return err
	}
	review, err := c.upload(ctx, wasm, c.Activate)
	if err != nil {
		return err
	}
	name, digest := review.ID+" "+review.Version, shortDigest(review.Digest)
	stored := func() {
		fmt.Printf("%s is stored, and waits to be activated (%s)\n", name, review.Digest)
		printOperations(review.Operations)
		printChanges(review)
		if review.OtherTrial != "" {
			fmt.Printf("\n%[2]s is on trial. End that first, with one of:\n  bulkhead connector promote %[1]s\n  bulkhead connector abandon %[1]s\n", review.ID, review.OtherTrial)
		}
		fmt.Printf("\nTry or activate it on the panel's Connectors page, or with:\n  bulkhead connector try %[1]s %[2]s CONNECTION\n  bulkhead connector activate %[1]s %[2]s\n", review.ID, digest)
	}
	switch {
	case review.Active:
		return c.print(review, func() {
			fmt.Printf("%s is active (%s)\n", name, review.Digest)
			printCapabilities(review.Capabilities)
			printOperations(review.Operations)
			printOutcome(review)
		})
	case !c.Activate:
		return c.print(review, stored)
	case review.Release != nil:
		return c.fail(fault.New(fault.Conflict, "rolled_back", "%s is stored but not active: %s", name, printable(review.Waits)), review, func() {})
	}
	return c.fail(fault.New(fault.Conflict, "waits", "%s is not active: %s", name, review.Waits), review, stored)
}

type listConnectorsCommand struct {
	client
	printer
}

func (listConnectorsCommand) Help() string {
	return examples("bulkhead connector list", "bulkhead connector list --json")
}

func (c listConnectorsCommand) Run(ctx context.Context) error {
	list, err := c.listConnectors(ctx)
	if err != nil {
		return err
	}
	return c.print(list, func() {
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		fmt.Fprintln(table, "CONNECTOR\tVERSION\tDIGEST\tSTATE\tSIGNED BY")
		for _, connector := range list {
			for _, v := range connector.Versions {
				signer := cmp.Or(v.TrustedAs, string(v.Signer), "nobody")
				if v.Bundled {
					signer = "(bundled)"
				}
				fmt.Fprintln(table, strings.Join([]string{v.ID, v.Version, shortDigest(v.Digest), stateOf(v, connector.Release), printable(signer)}, "\t"))
			}
		}
		table.Flush()
	})
}

func stateOf(v release.Compared, latest *release.Release) string {
	released := latest != nil && latest.Digest == v.Digest
	switch {
	case released && latest.State == release.Checking:
		return "being checked"
	case v.Active:
		return "active"
	case len(v.OnTrial) > 0:
		return "on trial: " + strings.Join(v.OnTrial, ", ")
	case released && latest.State == release.RolledBack:
		return "rolled back"
	case len(v.Widens) > 0:
		return "asks for more"
	}
	return "stored"
}

type removeConnectorCommand struct {
	ID      string  `arg:"" help:"The connector."`
	Version *string `arg:"" optional:"" help:"A version, or the start of its digest. Without it, the whole connector is removed."`
	client
	printer
}

func (removeConnectorCommand) Help() string {
	return examples("bulkhead connector remove hello 0.1.0", "bulkhead connector remove hello")
}

func (c removeConnectorCommand) Run(ctx context.Context) error {
	connector, err := c.findConnector(ctx, c.ID)
	if err != nil {
		return err
	}
	var v release.Compared
	if c.Version == nil {
		err = c.call(ctx, http.MethodDelete, connectorPath(c.ID), nil, nil)
	} else if v, err = findVersion(connector, *c.Version); err == nil {
		err = c.removeVersion(ctx, v)
	}
	if err != nil {
		return err
	}
	return c.print(fields{"id": c.ID, "version": v.Version, "digest": v.Digest}, func() {
		fmt.Println(strings.TrimSpace("Removed " + c.ID + " " + v.Version))
	})
}

// shortDigest returns a prefix of a digest that is long enough to identify a version.
func shortDigest(digest string) string {
	return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:"))
}
