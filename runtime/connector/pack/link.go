package pack

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests"
)

// Ordinary Go code expects sockets, a log and time zones, which the sandbox lacks. The build supplies each only to a
// module that uses it. It does so with build tags and an overlay, so no file of the author's or of Go's changes.

const sdkPackage = "github.com/bulkhead-host/bulkhead/guests/sdk"

// linkTags has the SDK's build tag for each package that it joins to the host.
var linkTags = map[string]string{"net/http": "bulkhead_http", "log/slog": "bulkhead_slog"}

// linkFiles are the SDK's files that those tags need.
var linkFiles = []string{"linked_wasip1.go", "linked_http_wasip1.go", "linked_slog_wasip1.go", "exports_wasip1.go"}

// roundTripSource replaces the file of net/http that differs by platform. Setting http.DefaultTransport would not
// do: libraries make transports of their own, and assert the type of the default one.
const roundTripSource = `package http

import _ "unsafe"

//go:linkname roundTripInHost
func roundTripInHost(*Transport, *Request) (*Response, error)

func (t *Transport) RoundTrip(r *Request) (*Response, error) { return roundTripInHost(t, r) }
`

// Go's network for WebAssembly reaches only the module's own listeners, and says "connection refused" of anything else.
// explainDial goes before dialStatement in its source, to give the true cause.
const (
	dialStatement = "if err := fakeConnect(ctx, fd, laddr, raddr); err != nil {"
	explainDial   = `if _, listening := sockets.Load(fakeAddr(raddr)); !listening { fd.Close(); return nil, errors.New("a connector cannot open ` +
		`sockets or look up names itself; use net/http's own Transport, or declare a socket endpoint in the manifest and call Call.OpenSocket") }; `
)

// usesTimeZones reports whether the linker found time.LoadLocation reachable. Go's table of function names is in every module.
func usesTimeZones(wasm []byte) bool {
	return bytes.Contains(wasm, []byte("\x00time.LoadLocation\x00"))
}

// link sets the tags and the overlay for what the module imports.
func (b *goBuild) link(ctx context.Context) error {
	listed, err := b.run(ctx, "list", "-e", "-deps", "-f", `{{.ImportPath}} {{.Dir}}{{if not .DepOnly}}{{"\n"}}-tags {{join context.BuildTags ","}}{{end}}`, ".")
	if err != nil {
		return err
	}
	dirs := map[string]string{}
	for line := range strings.Lines(string(listed)) {
		name, dir, _ := strings.Cut(strings.TrimRight(line, "\r\n"), " ")
		dirs[name] = dir
	}
	b.tags = []string{dirs["-tags"]} // the author's own, from GOFLAGS
	if dirs["net"] == "" && dirs["log/slog"] == "" {
		return nil
	}
	root, moduleCache, err := b.overlayableRoot(ctx)
	if err != nil {
		return err
	}
	files := map[string][]byte{}
	if dirs["net"] != "" {
		// If a later Go has another source, only the message is lost.
		name := filepath.Join(root, "src", "net", "net_fake.go")
		if source, err := os.ReadFile(name); err == nil {
			files[name] = bytes.Replace(source, []byte(dialStatement), []byte(explainDial+dialStatement), 1)
		}
	}
	sdk := dirs[sdkPackage]
	_, err = os.Stat(filepath.Join(sdk, linkFiles[0]))
	hasFiles := err == nil
	if sdk == "" || !hasFiles && within(sdk, moduleCache) {
		return b.writeOverlay(files)
	}
	for name, tag := range linkTags {
		if dirs[name] != "" {
			b.tags = append(b.tags, tag)
		}
	}
	if dirs["net/http"] != "" {
		files[filepath.Join(root, "src", "net", "http", "roundtrip.go")] = []byte(roundTripSource)
	}
	if !hasFiles {
		for _, name := range linkFiles {
			if files[filepath.Join(sdk, name)], err = fs.ReadFile(guests.Source, "sdk/"+name); err != nil {
				return err
			}
		}
	}
	return b.writeOverlay(files)
}

// overlayableRoot returns the GOROOT of the build. The go command takes no overlay in its module cache, which is
// where it keeps a toolchain that it has downloaded. The build then names that toolchain by a link.
func (b *goBuild) overlayableRoot(ctx context.Context) (root, moduleCache string, err error) {
	printed, err := b.run(ctx, "env", "-json", "GOROOT", "GOMODCACHE")
	if err != nil {
		return "", "", err
	}
	var env struct{ GOROOT, GOMODCACHE string }
	if err := json.Unmarshal(printed, &env); err != nil || !within(env.GOROOT, env.GOMODCACHE) {
		return env.GOROOT, env.GOMODCACHE, err
	}
	root = filepath.Join(b.tempDir, "goroot")
	b.command, b.env = filepath.Join(root, "bin", "go"), append(b.env, "GOROOT="+root, "GOTOOLCHAIN=local")
	return root, env.GOMODCACHE, os.Symlink(env.GOROOT, root)
}

func within(path, dir string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}

// writeOverlay makes the build read these contents in place of the files at their paths.
func (b *goBuild) writeOverlay(files map[string][]byte) error {
	replaced := map[string]string{}
	for name, source := range files {
		replaced[name] = filepath.Join(b.tempDir, filepath.Base(name))
		if err := os.WriteFile(replaced[name], source, 0o600); err != nil {
			return err
		}
	}
	encoded, err := json.Marshal(map[string]any{"Replace": replaced})
	if err != nil {
		return err
	}
	b.overlay = filepath.Join(b.tempDir, "overlay.json")
	return os.WriteFile(b.overlay, encoded, 0o600)
}
