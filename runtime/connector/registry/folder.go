package registry

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// FileProblem is why a file in the plugin folder was not installed.
type FileProblem struct {
	File  string `json:"file"`
	Error string `json:"error"`
}

// scanResult caches the outcome for a file. Its key covers the file's size and time, and the policy's revision.
type scanResult struct {
	key, digest, problem string
	removed              bool
}

var errRemoved = fault.New(fault.Conflict, "removed", "an operator has removed this module; delete the file, or upload it to install it again")

// Scan installs the .wasm files in a folder, with the same checks as Upload. A file
// can add a connector, but never replaces an active version.
func (r *Registry) Scan(ctx context.Context, dir string) ([]FileProblem, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return []FileProblem{{".", "the folder cannot be opened"}}, nil //nolint:nilerr // Discovery must still list the installed connectors.
	}
	defer root.Close()
	entries, _ := fs.ReadDir(root.FS(), ".") // After an error, use the entries that were read.
	policy, err := r.Policy(ctx)
	if err != nil {
		return nil, err
	}
	var removed []string
	if err := r.config.DB.SelectContext(ctx, &removed, `SELECT digest FROM removed_modules`); err != nil {
		return nil, err
	}
	r.scanning.Lock()
	defer r.scanning.Unlock()
	problems, seen := []FileProblem{}, map[string]scanResult{}
	for _, entry := range entries {
		name := entry.Name()
		info, err := root.Lstat(name)
		if err != nil || !strings.HasSuffix(strings.ToLower(name), ".wasm") {
			continue
		}
		result := r.scanned[name]
		if key := fmt.Sprint(info.Size(), info.ModTime().UnixNano(), policy.Revision); result.key != key || result.removed != slices.Contains(removed, result.digest) {
			result = scanResult{key: key}
			if result.digest, err = r.installFile(ctx, root, name); fault.Code(err) != "" {
				result.problem, result.removed = err.Error(), errors.Is(err, errRemoved)
			} else if err != nil {
				return nil, err
			}
		}
		seen[name] = result
		if result.problem != "" {
			problems = append(problems, FileProblem{name, result.problem})
		}
	}
	r.scanned = seen
	return problems, nil
}

func (r *Registry) installFile(ctx context.Context, root *os.Root, name string) (digest string, err error) {
	unreadable := fault.New(fault.Invalid, "invalid_module", "it is not a regular file that the host can read")
	// The agent's shell can write to this folder, so the file may be a named pipe, whose open would block.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", unreadable
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", unreadable
	}
	wasm, err := io.ReadAll(io.LimitReader(file, pack.MaxModule+1))
	if err != nil {
		return "", unreadable
	}
	digest = digestOf(wasm)
	var known bool
	if err := r.config.DB.GetContext(ctx, &known, `SELECT EXISTS (SELECT FROM connector_versions WHERE digest = $1)`, digest); err != nil || known {
		return digest, err
	}
	_, err = r.install(ctx, candidate{wasm: wasm, by: access.PluginPath})
	return digest, err
}
