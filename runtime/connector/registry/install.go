package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// arrival is a module, and how it came.
type arrival struct {
	wasm []byte
	by   access.Caller
	// source is set for a bundled version, and reference for one from a registry.
	source, reference string
	// replaces says whether it may take the place of the active version, if it asks for nothing more.
	replaces func(active Version) bool
}

// Upload checks and stores a module. A first version becomes active, and so
// does one that asks for nothing more and that every saved connection fits.
func (r *Registry) Upload(ctx context.Context, by access.Caller, wasm []byte) (Version, error) {
	return r.install(ctx, arrival{wasm: wasm, by: by, replaces: always})
}

func always(Version) bool { return true }

func digestOf(wasm []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(wasm)) }

func (r *Registry) install(ctx context.Context, a arrival) (Version, error) {
	if len(a.wasm) > pack.MaxModule {
		return Version{}, fault.New(fault.TooLarge, "too_large", "a module may have %d MiB", pack.MaxModule>>20)
	}
	policy, err := r.Policy(ctx)
	if err != nil {
		return Version{}, err
	}
	// This comes first, so that a stranger's bytes never reach the compiler.
	signer, err := policy.admit(a.wasm, a.source != "")
	if err != nil {
		return Version{}, err
	}
	m, err := r.prove(ctx, a.wasm)
	if err != nil {
		return Version{}, err
	}
	v := describe(m, digestOf(a.wasm))
	v.Bundled, v.Signer, v.Reference = a.source != "", signer, a.reference
	policy.mark(&v)
	err = r.change(ctx, m.ID, func(tx *sqlx.Tx) error {
		if err := r.judge(ctx, tx, a, &v); err != nil {
			return err
		}
		return store(ctx, tx, a, v)
	})
	return v, err
}

// prove refuses a module that could not run, and leaves its machine code in the cache.
func (r *Registry) prove(ctx context.Context, wasm []byte) (*abi.Manifest, error) {
	m, err := manifest.FromModule(wasm)
	if err != nil {
		return nil, err
	}
	module, err := r.engine.Load(ctx, wasm, manifest.SandboxLimits(m))
	if invalid, ok := errors.AsType[*sandbox.InvalidError](err); ok {
		return nil, manifest.Refuse("%v", invalid)
	} else if err != nil {
		return nil, err
	}
	module.Close()
	return m, nil
}

// judge decides whether an arrival becomes active, and notes in v what stands against that.
func (r *Registry) judge(ctx context.Context, tx *sqlx.Tx, a arrival, v *Version) error {
	active, err := r.active(ctx, tx, v.ID)
	if err != nil {
		return err
	}
	current, exists := active[v.ID]
	if !exists || current.Digest == v.Digest || current.Digest == Unbuilt && v.Bundled {
		v.Active = true
		return nil
	}
	if err := r.compare(ctx, tx, current, v); err != nil {
		return err
	}
	v.Active = len(v.Widens) == 0 && len(v.Rejects) == 0 && a.replaces(current)
	return nil
}

func store(ctx context.Context, tx *sqlx.Tx, a arrival, v Version) error {
	encoded, err := manifest.ToCBOR(v.Manifest)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO connector_versions (digest, connector, manifest, module, uploaded_by, signer, reference)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`, v.Digest, v.ID, encoded, a.wasm, a.by.Name, v.Signer, v.Reference); err != nil {
		return err
	}
	if v.Bundled {
		if _, err := tx.ExecContext(ctx, `INSERT INTO connector_bundles VALUES ($1, $2) ON CONFLICT DO NOTHING`, a.source, v.Digest); err != nil {
			return err
		}
	}
	if v.Active {
		if err := activate(ctx, tx, v.ID, v.Digest); err != nil {
			return err
		}
	}
	return audit.Record(ctx, tx, a.by, "connector.upload", v.ID, audit.Detail{
		"version": v.Version, "digest": v.Digest, "active": v.Active, "signer": v.Signer, "reference": v.Reference,
	})
}

// change makes changes to one connector take turns, so that each is compared with the version that it replaces.
func (r *Registry) change(ctx context.Context, id string, apply func(*sqlx.Tx) error) error {
	return r.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "connector", id); err != nil {
			return err
		}
		if err := apply(tx); err != nil {
			return err
		}
		return postgres.Notify(ctx, tx, Topic, id)
	})
}

func activate(ctx context.Context, tx *sqlx.Tx, id, digest string) error {
	if _, err := tx.ExecContext(ctx, `UPDATE connector_versions SET active = false WHERE connector = $1 AND active`, id); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `UPDATE connector_versions SET active = true WHERE digest = $1`, digest)
	return err
}

const pullTimeout = 90 * time.Second

// Source is a module in an OCI registry. The credentials serve one pull, and are kept nowhere.
type Source struct {
	Reference string `json:"reference"`
	Username  string `json:"username,omitempty"`
	Password  string `json:"password,omitempty"`
}

// Pull fetches a module from a registry, and takes it like an upload.
func (r *Registry) Pull(ctx context.Context, by access.Caller, source Source) (Version, error) {
	reference, err := oci.ParseReference(source.Reference)
	if err != nil {
		return Version{}, err
	}
	credential := oci.Credential{Username: strings.TrimSpace(source.Username), Password: strings.TrimSpace(source.Password)}
	if (credential.Username == "") != (credential.Password == "") {
		return Version{}, fault.Request("password", "give both a user name and a password, or neither")
	}
	// The registry that the operator named may be private. One that it redirects to may not.
	scope, err := r.dialer.Scope([]string{reference.Address()}, "")
	if err != nil {
		return Version{}, fault.Request("reference", "the registry's address: %v", err)
	}
	defer scope.Close()
	bounded, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	wasm, pinned, err := oci.Client{Reference: reference, Credential: credential, Transport: scope}.Pull(bounded)
	if err != nil {
		return Version{}, err
	}
	return r.install(ctx, arrival{wasm: wasm, by: by, reference: pinned, replaces: always})
}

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
