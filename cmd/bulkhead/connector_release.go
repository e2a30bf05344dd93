package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/strictjson"
)

// releaseFlags are those of the commands that move connections to another version.
type releaseFlags struct {
	Rename    map[string]string `placeholder:"OLD=NEW" help:"Move the value of a setting or secret to its new name, in every connection."`
	Settings  string            `placeholder:"FILE" help:"A JSON file with new settings and secrets, or - for standard input."`
	From      string            `placeholder:"VERSION" help:"Fail unless the connections are on this version now."`
	Force     bool              `help:"Go ahead even if connections will stop until they are saved again."`
	KeepState bool              `help:"On the way back to a version, leave the connections' state as it is."`
	Check     bool              `negatable:"" default:"true" help:"Roll back unless the connections that work still do."`
	Timeout   time.Duration     `default:"60s" help:"How long they have for that."`
	client
	printer
}

// move asks for a release, and waits for its verdict. verb is the last segment of the route.
func (f releaseFlags) move(ctx context.Context, connector release.Connector, verb string, request release.Request) (review release.Review, err error) {
	request.Force, request.KeepState, request.NoCheck, request.TimeoutS = f.Force, f.KeepState, !f.Check, int(math.Ceil(f.Timeout.Seconds()))
	if f.Settings != "" {
		text, err := readInput(f.Settings)
		if err != nil {
			return review, err
		} else if err := strictjson.Decode(text, &request.Settings); err != nil {
			return review, fmt.Errorf("%s: %w", f.Settings, err)
		}
	}
	if request.Settings.Rename == nil {
		request.Settings.Rename = map[string]string{}
	}
	maps.Copy(request.Settings.Rename, f.Rename)
	if f.From != "" {
		from, err := findVersion(connector, f.From)
		if err != nil {
			return review, err
		}
		request.From = from.Digest
	}
	body, err := json.Marshal(request)
	if err != nil {
		return review, err
	}
	if err = f.call(ctx, http.MethodPost, connectorPath(connector.ID)+"/"+verb, body, &review); fault.Code(err) != "connections_rejected" {
		return review, err
	}
	path := connectorPath(connector.ID) + "/versions/" + request.Digest + "?connection=" + url.QueryEscape(request.Connection)
	if verb == "abandon" || f.call(ctx, http.MethodGet, path, nil, &review) != nil {
		return review, err
	}
	return review, f.fail(fmt.Errorf("%w (--rename and --settings give settings; --force goes ahead without)", err), review, func() { printChanges(review) })
}

func (f releaseFlags) printActive(review release.Review) error {
	return f.print(review, func() {
		fmt.Printf("%s %s is active (%s)\n", review.ID, review.Version, review.Digest)
		printChanges(review)
	})
}

type activateCommand struct {
	ID      string `arg:"" help:"The connector."`
	Version string `arg:"" help:"A version, or the start of its digest."`
	releaseFlags
}

func (activateCommand) Help() string {
	return "It waits until the connections work on that version, and fails if they had to be rolled back.\n\n" +
		examples("bulkhead connector activate hello 1.0.0", "bulkhead connector activate hello 2.0.0 --from 1.0.0 --rename url=server")
}

func (c activateCommand) Run(ctx context.Context) error {
	connector, err := c.findConnector(ctx, c.ID)
	if err != nil {
		return err
	}
	v, err := findVersion(connector, c.Version)
	if err != nil {
		return err
	}
	review, err := c.move(ctx, connector, "activate", release.Request{Digest: v.Digest})
	if err != nil {
		return err
	}
	return c.printActive(review)
}

type tryCommand struct {
	ID         string `arg:"" help:"The connector."`
	Version    string `arg:"" help:"A version, or the start of its digest."`
	Connection string `arg:"" help:"The connection that is to run it."`
	releaseFlags
}

func (tryCommand) Help() string { return examples("bulkhead connector try hello 2.0.0 staging") }

func (c tryCommand) Run(ctx context.Context) error {
	connector, err := c.findConnector(ctx, c.ID)
	if err != nil {
		return err
	}
	v, err := findVersion(connector, c.Version)
	if err != nil {
		return err
	}
	review, err := c.move(ctx, connector, "try", release.Request{Digest: v.Digest, Connection: c.Connection})
	if err != nil {
		return err
	}
	return c.print(review, func() {
		fmt.Printf("%s runs %s %s on trial (%s)\n", c.Connection, review.ID, review.Version, review.Digest)
		printChanges(review)
		fmt.Printf("\nEnd the trial with one of:\n  bulkhead connector promote %[1]s\n  bulkhead connector abandon %[1]s\n", review.ID)
	})
}

// trialEnd has what promote and abandon share.
type trialEnd struct {
	ID      string `arg:"" help:"The connector."`
	Version string `arg:"" optional:"" help:"Fail unless this is the version on trial."`
	releaseFlags
}

func (c trialEnd) run(ctx context.Context, verb string) error {
	connector, err := c.findConnector(ctx, c.ID)
	if err != nil {
		return err
	}
	i := slices.IndexFunc(connector.Versions, func(v release.Compared) bool { return len(v.OnTrial) > 0 })
	if i < 0 {
		return fault.New(fault.Conflict, "no_trial", "no version of %s is on trial", c.ID)
	}
	tried := connector.Versions[i]
	if named, err := findVersion(connector, c.Version); c.Version != "" && (err != nil || named.Digest != tried.Digest) {
		return fault.New(fault.Conflict, "no_trial", "the version of %s that is on trial is %s", c.ID, tried.Version)
	}
	review, err := c.move(ctx, connector, verb, release.Request{Digest: tried.Digest})
	if err != nil {
		return err
	}
	return c.printActive(review)
}

type promoteCommand struct{ trialEnd }

func (promoteCommand) Help() string {
	return "Give the other connections their new settings here, as for activate.\n\n" + examples("bulkhead connector promote hello")
}

func (c promoteCommand) Run(ctx context.Context) error { return c.run(ctx, "activate") }

type abandonCommand struct{ trialEnd }

func (abandonCommand) Help() string { return examples("bulkhead connector abandon hello") }

func (c abandonCommand) Run(ctx context.Context) error { return c.run(ctx, "abandon") }

var stateFates = map[messages.StateFate]string{
	messages.StateRestored:  "its state as it was on this version",
	messages.StateUnchanged: "its state, which has not changed since",
	messages.StateKept:      "its present state",
}

// printChanges prints how a version differs from the one that it replaces, and what that does to the connections.
func printChanges(review release.Review) {
	other := review.ComparedWith.Version
	printList("It asks for more than "+other, review.Widens)
	printList("It lacks what "+other+" has", review.Drops)
	printList("Compared with "+other, review.Doubts)
	var returns, rejects []string
	for _, r := range review.Returns {
		line := r.Connection + ": " + stateFates[r.State]
		if len(r.Settings) > 0 {
			line += ", and the earlier " + strings.Join(r.Settings, ", ")
		}
		returns = append(returns, line)
	}
	printList("Connections that go back to it, and with what", returns)
	for _, use := range review.Rejects {
		rejects = append(rejects, use.Connection+": "+use.Cause)
	}
	printList("These connections need other settings to run on it", rejects)
}
