package pack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// goBuild is one compilation of a Go connector.
type goBuild struct {
	command, dir, tempDir string
	env, tags             []string
	// overlay is the path of the file for -overlay, if there is one.
	overlay string
}

func compile(ctx context.Context, dir string, env ...string) ([]byte, error) {
	tempDir, err := os.MkdirTemp("", "bulkhead-build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(tempDir)
	b := &goBuild{command: "go", dir: dir, tempDir: tempDir, env: append([]string{"GOOS=wasip1", "GOARCH=wasm"}, env...)}
	if err := b.link(ctx); err != nil {
		return nil, err
	}
	wasm, err := b.build(ctx)
	if err != nil || !usesTimeZones(wasm) {
		return wasm, err
	}
	// An import of time/tzdata could be initialized after a package that loads a zone in its own init.
	b.tags = append(b.tags, "timetzdata")
	return b.build(ctx)
}

func (b *goBuild) build(ctx context.Context) ([]byte, error) {
	output := filepath.Join(b.tempDir, "connector.wasm")
	args := []string{"build", "-trimpath", "-buildvcs=false", "-buildmode=c-shared", "-o", output}
	if tags := strings.Trim(strings.Join(slices.Sorted(slices.Values(b.tags)), ","), ","); tags != "" {
		args = append(args, "-tags", tags)
	}
	if b.overlay != "" {
		args = append(args, "-overlay", b.overlay)
	}
	if _, err := b.run(ctx, append(args, ".")...); err != nil {
		return nil, err
	}
	return os.ReadFile(output)
}

// run runs the go command in the connector's folder, and returns what it printed.
func (b *goBuild) run(ctx context.Context, args ...string) ([]byte, error) {
	var problems bytes.Buffer
	cmd := exec.CommandContext(ctx, b.command, args...)
	cmd.Dir, cmd.Stderr = b.dir, &problems
	cmd.Env = append(cmd.Environ(), b.env...)
	output, err := cmd.Output()
	if errors.Is(err, exec.ErrNotFound) {
		return nil, errors.New("building a connector needs Go on the PATH; install it from https://go.dev/dl")
	} else if err != nil {
		return nil, fmt.Errorf("go %s: %w\n%s", args[0], err, &problems)
	}
	return output, nil
}
