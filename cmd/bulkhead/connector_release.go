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
	Rename     map[string]string `placeholder:"OLD=NEW" help:"Move the value of a setting or secret to its new name, in every connection."`
	Settings   string            `placeholder:"FILE" help:"A JSON file with new settings and secrets, or - for standard input."`
	From       string            `placeholder:"VERSION" help:"Fail unless the connections are on this version now."`
	Force      bool              `help:"Go ahead even if connections will stop until they are saved again."`
	ResetState bool              `xor:"state" help:"On the way back to a version, delete the state of the connections that have no copy of an earlier one."`
	KeepState  bool              `xor:"state" help:"On the way back to a version, leave the connections' state as it is."`
	Check      bool              `negatable:"" default:"true" help:"Roll back unless the connections that work still do."`
	Timeout    time.Duration     `default:"60s" help:"How long they have for that."`
	client
	printer
}

func (f releaseFlags) Validate() error {
	if f.Timeout <= 0 || f.Timeout > release.MaxTimeout*time.Second {
		return fmt.Errorf("--timeout must be from 1s to %dm", release.MaxTimeout/60)
	}
	return nil
}

// move asks for a release, and waits for its verdict. verb is the last segment of the route.
func (f releaseFlags) move(ctx context.Context, connector release.Connector, verb string, request release.Request) (review release.Review, err error) {
	request.Force, request.KeepState, request.ResetState = f.Force, f.KeepState, f.ResetState
	request.NoCheck, request.TimeoutS = !f.Check, int(math.Ceil(f.Timeout.Seconds()))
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
		from := connector.Compared
		if verb == "abandon" {
			from, _ = onTrial(connector)
		}
		if !isNamed(from, f.From) {
			return review, fault.New(fault.Conflict, "stale_revision", "nothing was changed, because the connections are on %s (%s), not on %s", from.Version, shortDigest(from.Digest), f.From).At("from")
		}
		request.From = from.Digest
	}
	body, err := json.Marshal(request)
	if err != nil {
		return review, err
	}
	if err = f.call(ctx, http.MethodPost, connectorPath(connector.ID)+"/"+verb, body, &review); err != nil && verb != "abandon" {
		err = f.explain(ctx, connector.ID, request, err)
	}
	return review, err
}

// explain adds the remedy to the refusal of a release, where its review shows one.
func (f releaseFlags) explain(ctx context.Context, id string, request release.Request, refusal error) error {
	code := fault.Code(refusal)
	var review release.Review
	path := connectorPath(id) + "/versions/" + request.Digest + "?connection=" + url.QueryEscape(request.Connection)
	if code != "connections_rejected" && code != "rolled_back" || f.call(ctx, http.MethodGet, path, nil, &review) != nil {
		return refusal
	} else if code == "connections_rejected" {
		return f.fail(fmt.Errorf("%w (--rename and --settings give settings; --force goes ahead without)", refusal), review, func() { printChanges(review) })
	}
	var kept []string
	for _, back := range review.Returns {
		if back.State == messages.StateKept {
			kept = append(kept, back.Connection)
		}
	}
	if len(kept) == 0 || f.ResetState {
		return refusal
	}
	return fmt.Errorf("%w (there is no earlier state for %s; if %s cannot read the present one, add --reset-state)", refusal, strings.Join(kept, ", "), review.Version)
}

func onTrial(connector release.Connector) (release.Compared, bool) {
	i := slices.IndexFunc(connector.Versions, func(v release.Compared) bool { return len(v.OnTrial) > 0 })
	if i < 0 {
		return release.Compared{}, false
	}
	return connector.Versions[i], true
}

func (f releaseFlags) printActive(review release.Review) error {
	return f.print(review, func() {
		fmt.Printf("%s %s is active (%s)\n", review.ID, review.Version, review.Digest)
		printOutcome(review)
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
	v, err := findToRelease(connector, c.Version)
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
	v, err := findToRelease(connector, c.Version)
	if err != nil {
		return err
	}
	review, err := c.move(ctx, connector, "try", release.Request{Digest: v.Digest, Connection: c.Connection})
	if err != nil {
		return err
	}
	return c.print(review, func() {
		fmt.Printf("%s runs %s %s on trial (%s)\n", c.Connection, review.ID, review.Version, review.Digest)
		printOutcome(review)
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
	tried, found := onTrial(connector)
	if !found {
		return fault.New(fault.Conflict, "no_trial", "no version of %s is on trial", c.ID)
	} else if c.Version != "" && !isNamed(tried, c.Version) {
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
