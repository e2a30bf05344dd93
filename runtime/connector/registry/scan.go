package registry

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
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

// scanned is what came of a file, when it had a size and a time and under one signature policy.
type scanned struct{ stamp, problem string }

// Scan installs the .wasm files in a folder, each checked like an upload. A file
// can add a connector, but never takes the place of an active version.
func (r *Registry) Scan(ctx context.Context, dir string) ([]FileProblem, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return []FileProblem{{".", "the folder cannot be opened"}}, nil //nolint:nilerr // It must not hide what is installed.
	}
	defer root.Close()
	entries, _ := fs.ReadDir(root.FS(), ".") // What could be listed is still worth reading.
	policy, err := r.Policy(ctx)
	if err != nil {
		return nil, err
	}
	r.scanning.Lock()
	defer r.scanning.Unlock()
	problems, seen := []FileProblem{}, map[string]scanned{}
	for _, entry := range entries {
		name := entry.Name()
		info, err := root.Lstat(name)
		if err != nil || !strings.HasSuffix(strings.ToLower(name), ".wasm") {
			continue
		}
		result := r.scanned[name]
		if stamp := fmt.Sprint(info.Size(), info.ModTime().UnixNano(), policy.Revision); result.stamp != stamp {
			result = scanned{stamp: stamp}
			if err := r.installFile(ctx, root, name); fault.Code(err) != "" {
				result.problem = err.Error()
			} else if err != nil {
				return nil, err
			}
		}
		if seen[name] = result; result.problem != "" {
			problems = append(problems, FileProblem{name, result.problem})
		}
	}
	r.scanned = seen
	return problems, nil
}

func (r *Registry) installFile(ctx context.Context, root *os.Root, name string) error {
	unreadable := fault.New(fault.Invalid, "invalid_module", "it is not a regular file that the host can read")
	// A shell wrote here, so this may be a named pipe.
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return unreadable
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return unreadable
	}
	wasm, err := io.ReadAll(io.LimitReader(file, pack.MaxModule+1))
	if err != nil {
		return unreadable
	}
	var known bool
	if err := r.db.GetContext(ctx, &known, `SELECT EXISTS (SELECT FROM connector_versions WHERE digest = $1)`, digestOf(wasm)); err != nil || known {
		return err
	}
	_, err = r.install(ctx, arrival{wasm: wasm, by: access.PluginPath, replaces: func(Version) bool { return false }})
	return err
}
