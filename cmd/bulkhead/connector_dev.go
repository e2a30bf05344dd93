package main

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

const devPollInterval = 400 * time.Millisecond

type devCommand struct {
	Dir string `arg:"" type:"path" default:"." help:"Folder with the source and connector.json."`
	Key string `type:"existingfile" placeholder:"FILE" help:"Sign each build, for a host that requires it."`
	client
	printer
}

func (devCommand) Help() string {
	return "Each build is activated whatever permissions it requests, so use a development host. " +
		"The logs of the connector's connections are shown, with every call and every refused request. " +
		"When it ends, the version that was active before is active again.\n\n" + examples("bulkhead connector dev .")
}

// devSession is a running `connector dev`.
type devSession struct {
	devCommand
	key ed25519.PrivateKey
	// id is the connector's id, and is empty before the first successful build.
	id string
	// active is the build that the host runs. switching guards it, and keeps a renewal from overlapping a reload.
	active    *release.Compared
	switching sync.Mutex
	// lastLine has, for each connection, the id of the last log line that was printed or skipped.
	lastLine map[string]int64
}

func (c devCommand) Run(ctx context.Context) (err error) {
	d := &devSession{devCommand: c, lastLine: map[string]int64{}}
	if c.Key != "" {
		if d.key, err = readSigningKey(c.Key); err != nil {
			return err
		}
	}
	// Report a wrong folder, address or token before spending time on a build.
	if _, err := os.Stat(filepath.Join(c.Dir, pack.ManifestFile)); err != nil {
		return err
	}
	if _, err := c.listConnectors(ctx); err != nil {
		return err
	}
	// Closing the terminal ends the build too. Under nohup the signal stays ignored.
	if !signal.Ignored(syscall.SIGHUP) {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP)
		defer stop()
	}
	var renewing sync.WaitGroup
	renewing.Go(func() { d.renew(ctx) })
	d.watch(ctx)
	renewing.Wait()
	return d.end(context.WithoutCancel(ctx))
}

// watch reloads the connector on each change, and prints its connections' logs, until ctx ends.
func (d *devSession) watch(ctx context.Context) {
	var builtStamp, lastError string
	for tick := time.Tick(devPollInterval); ctx.Err() == nil; <-tick {
		if stamp := sourceStamp(d.Dir); stamp != builtStamp {
			builtStamp = stamp
			d.event("building", nil, func() { fmt.Println("Building…") })
			if err := d.reload(ctx); err != nil && ctx.Err() == nil {
				d.event("failed", fields{"message": fault.Plain(err)}, func() { fmt.Printf("%v\nNot reloaded. Waiting for a change.\n", fault.Plain(err)) })
			}
		}
		err := d.readLogs(ctx, true)
		if err != nil && ctx.Err() == nil && err.Error() != lastError {
			progress("The logs cannot be read: " + fault.Plain(err))
		}
		lastError = fmt.Sprint(err)
	}
}

// callDev sends a build's digest to the route that starts, renews and ends it.
func (d *devSession) callDev(ctx context.Context, method string, build *release.Compared, reply any) error {
	path := connectorPath(build.ID) + "/dev"
	if method == http.MethodDelete {
		return d.call(ctx, method, path+"?digest="+build.Digest, nil, reply)
	}
	body, err := json.Marshal(release.Build{Digest: build.Digest})
	if err != nil {
		return err
	}
	return d.call(ctx, method, path, body, reply)
}

// renew tells the host that this command still runs. The host ends the build if it stops hearing that.
func (d *devSession) renew(ctx context.Context) {
	for tick := time.Tick(release.DevLease / 6); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		d.switching.Lock()
		if build := d.active; build != nil && fault.Code(d.callDev(ctx, http.MethodPut, build, &release.Build{})) == "build_ended" {
			d.active = nil
			d.event("replaced", nil, func() { fmt.Println("This build is no longer active. The next change reloads it.") })
		}
		d.switching.Unlock()
	}
}

// end has the host go back to the version that it ran before.
func (d *devSession) end(ctx context.Context) error {
	if d.active == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	var review release.Review
	if err := d.callDev(ctx, http.MethodDelete, d.active, &review); fault.Code(err) == "build_ended" {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s %s is still active: %w", d.active.ID, d.active.Version, err)
	}
	d.event("ended", fields{"id": review.ID, "version": review.Version, "digest": review.Digest}, func() {
		fmt.Printf("%s %s is active (%s)\n", review.ID, review.Version, shortDigest(review.Digest))
		printChanges(release.Review{Returns: review.Returns, Rejects: review.Rejects})
	})
	return nil
}

// sourceStamp returns a string that changes whenever a source file does.
func sourceStamp(dir string) string {
	var stamp strings.Builder
	stamp.WriteString(dir)
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		hidden := err == nil && name != "." && strings.HasPrefix(entry.Name(), ".")
		switch {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case err != nil || hidden || strings.HasSuffix(name, "_test.go"):
		case slices.Contains([]string{".go", ".json", ".mod", ".sum"}, filepath.Ext(name)):
			// An editor may be replacing the file just now.
			if info, err := entry.Info(); err == nil {
				fmt.Fprintln(&stamp, name, info.Size(), info.ModTime().UnixNano())
			}
		}
		return nil //nolint:nilerr // The build reports what cannot be read.
	})
	return stamp.String()
}

func (d *devSession) build(ctx context.Context) (wasm []byte, id string, err error) {
	if wasm, err = pack.Build(ctx, d.Dir); err != nil {
		return nil, "", err
	}
	m, err := pack.Inspect(wasm)
	if err != nil {
		return nil, "", err
	}
	m.Version += pack.DevSuffix
	if wasm, err = pack.Pack(wasm, m); err == nil && d.key != nil {
		wasm, err = pack.Sign(wasm, d.key)
	}
	return wasm, m.ID, err
}

func (d *devSession) reload(ctx context.Context) error {
	began := time.Now()
	wasm, id, err := d.build(ctx)
	if err != nil {
		return err
	}
	if id != d.id {
		d.id = id
		if err := d.readLogs(ctx, false); err != nil {
			return err
		}
	}
	stored, err := d.upload(ctx, wasm, false)
	if err != nil {
		return err
	}
	review, err := d.switchTo(ctx, &stored.Compared)
	if err != nil {
		return err
	}
	d.removeEarlierBuilds(ctx)
	d.event("reloaded", fields{"id": id, "version": review.Version, "digest": review.Digest, "rejects": orEmpty(review.Rejects)}, func() {
		fmt.Printf("Reloaded %s %s (%s) in %v\n", id, review.Version, shortDigest(review.Digest), time.Since(began).Round(100*time.Millisecond))
		printChanges(review)
		if len(d.lastLine) == 0 {
			fmt.Printf("It has no connection yet. Make one at %s/new-connection?connector=%s\n", strings.TrimRight(d.URL, "/"), id)
		}
	})
	return nil
}

// switchTo activates a build. It is not interrupted, or the command could end without knowing that the build is active.
func (d *devSession) switchTo(ctx context.Context, build *release.Compared) (review release.Review, err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	d.switching.Lock()
	defer d.switching.Unlock()
	if d.active != nil && d.active.ID != build.ID {
		if err := d.end(ctx); err != nil {
			return review, err
		}
	}
	if err = d.callDev(ctx, http.MethodPost, build, &review); err == nil {
		d.active = build
	}
	return review, err
}

// removeEarlierBuilds keeps inactive builds from piling up on the host. A failure is retried after the next build.
func (d *devSession) removeEarlierBuilds(ctx context.Context) {
	list, _ := d.listConnectors(ctx)
	for _, connector := range list {
		for _, v := range connector.Versions {
			if v.ID == d.id && !v.Active && v.IsDev() {
				_ = d.removeVersion(ctx, v)
			}
		}
	}
}

// readLogs fetches the new log lines of the connector's connections, and prints them if show is set.
func (d *devSession) readLogs(ctx context.Context, show bool) error {
	if d.id == "" {
		return nil
	}
	var found struct{ Connections []struct{ ID, Plugin string } }
	if err := d.call(ctx, http.MethodGet, "/admin/api/connections?q="+url.QueryEscape(d.id), nil, &found); err != nil {
		return err
	}
	for _, connection := range found.Connections {
		if connection.Plugin != d.id {
			continue
		}
		var log supervisor.Lines
		if err := d.call(ctx, http.MethodGet, "/admin/api/connections/"+connection.ID+"/log?limit=500", nil, &log); err != nil {
			return err
		}
		newest := d.lastLine[connection.ID]
		for _, line := range slices.Backward(log.Lines) {
			if line.ID > newest && show {
				d.event("log", fields{"connection": connection.ID, "at": line.At, "level": line.Level, "text": line.Text}, func() {
					// A crash has several lines. Indented, they cannot pass for entries of their own.
					lead := fmt.Sprintf("%s %s %-5s ", line.At.Local().Format(time.TimeOnly), connection.ID, line.Level)
					for text := range strings.SplitSeq(line.Text, "\n") {
						fmt.Println(lead + printable(strings.TrimPrefix(text, "  ")))
						lead = "  "
					}
				})
			}
			newest = max(newest, line.ID)
		}
		d.lastLine[connection.ID] = newest
	}
	return nil
}
