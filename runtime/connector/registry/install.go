package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// candidate is a module to install, and where it came from.
type candidate struct {
	wasm []byte
	by   access.Caller
	// bundleSource is set for a bundled version, and reference for one from an OCI registry.
	bundleSource, reference string
	// mayReplace reports whether the module may replace the active version without an operator's activation.
	mayReplace func(active Version) bool
}

// Upload checks and stores a module. A connector's first version becomes active. So does
// a later one that asks for no more access, and that rejects no saved connection.
func (r *Registry) Upload(ctx context.Context, by access.Caller, wasm []byte) (Version, error) {
	return r.install(ctx, candidate{wasm: wasm, by: by, mayReplace: always})
}

func always(Version) bool { return true }

func digestOf(wasm []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(wasm)) }

func (r *Registry) install(ctx context.Context, c candidate) (Version, error) {
	if len(c.wasm) > pack.MaxModule {
		return Version{}, fault.New(fault.TooLarge, "too_large", "a module may have %d MiB", pack.MaxModule>>20)
	}
	policy, err := r.Policy(ctx)
	if err != nil {
		return Version{}, err
	}
	// Verify the signature first, so that an untrusted module never reaches the compiler.
	signer, err := policy.verify(c.wasm, c.bundleSource != "")
	if err != nil {
		return Version{}, err
	}
	m, err := r.checkModule(ctx, c.wasm)
	if err != nil {
		return Version{}, err
	}
	v := describe(m, digestOf(c.wasm))
	v.Bundled, v.Signer, v.Reference = c.bundleSource != "", signer, c.reference
	policy.setTrust(&v)
	err = r.change(ctx, m.ID, func(tx *sqlx.Tx) error {
		if err := r.decideActive(ctx, tx, c, &v); err != nil {
			return err
		}
		return store(ctx, tx, c, v)
	})
	return v, err
}

// checkModule compiles a module to check that it can run, which also caches its machine code.
func (r *Registry) checkModule(ctx context.Context, wasm []byte) (*abi.Manifest, error) {
	m, err := manifest.FromModule(wasm)
	if err != nil {
		return nil, err
	}
	module, err := r.config.Engine.Load(ctx, wasm, manifest.SandboxLimits(m))
	if invalid, ok := errors.AsType[*sandbox.InvalidError](err); ok {
		return nil, manifest.Refuse("%v", invalid)
	} else if err != nil {
		return nil, err
	}
	module.Close()
	return m, nil
}

// decideActive sets v.Active, and the Widens and Rejects that keep a version inactive.
func (r *Registry) decideActive(ctx context.Context, tx *sqlx.Tx, c candidate, v *Version) error {
	active, err := r.active(ctx, tx, v.ID)
	if err != nil {
		return err
	}
	current, exists := active[v.ID]
	if !exists {
		if err := (distinct.Name{What: "connector", Field: "id", Text: v.ID, MayReuse: true}).FromStored(ctx, tx,
			`SELECT connector FROM connector_versions UNION SELECT unnest($1::text[])`, pq.Array(slices.Collect(maps.Keys(r.bundles)))); err != nil {
			return err
		}
	}
	if !exists || current.Digest == v.Digest || current.Digest == Unbuilt && v.Bundled {
		v.Active = true
		return nil
	}
	if err := r.compare(ctx, tx, current, v); err != nil {
		return err
	}
	v.Active = len(v.Widens) == 0 && len(v.Rejects) == 0 && c.mayReplace(current)
	return nil
}

func store(ctx context.Context, tx *sqlx.Tx, c candidate, v Version) error {
	encoded, err := manifest.ToCBOR(v.Manifest)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO connector_versions (digest, connector, manifest, module, uploaded_by, signer, reference)
		VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`, v.Digest, v.ID, encoded, c.wasm, c.by.Name, v.Signer, v.Reference); err != nil {
		return err
	}
	if v.Bundled {
		if _, err := tx.ExecContext(ctx, `INSERT INTO connector_bundles VALUES ($1, $2) ON CONFLICT DO NOTHING`, c.bundleSource, v.Digest); err != nil {
			return err
		}
	}
	if v.Active {
		if err := activate(ctx, tx, v.ID, v.Digest); err != nil {
			return err
		}
	}
	return audit.Record(ctx, tx, c.by, "connector.upload", v.ID, audit.Detail{
		"version": v.Version, "digest": v.Digest, "active": v.Active, "signer": v.Signer, "reference": v.Reference,
	})
}

// change serializes changes to one connector, so that each is compared with the version that it replaces.
func (r *Registry) change(ctx context.Context, id string, apply func(*sqlx.Tx) error) error {
	return r.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := postgres.Lock(ctx, tx, "connector", id); err != nil {
			return err
		}
		if err := apply(tx); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.Event{Kind: event.Connector, Subject: id})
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

// Source is a module in an OCI registry. The credentials are used for one pull, and are not stored.
type Source struct {
	Reference string `json:"reference"`
	Username  string `json:"username,omitempty"`
	Password  string `json:"password,omitempty"`
}

// Pull fetches a module from an OCI registry, and installs it as Upload does.
func (r *Registry) Pull(ctx context.Context, by access.Caller, source Source) (Version, error) {
	reference, err := oci.ParseReference(source.Reference)
	if err != nil {
		return Version{}, err
	}
	credential := oci.Credential{Username: strings.TrimSpace(source.Username), Password: strings.TrimSpace(source.Password)}
	if (credential.Username == "") != (credential.Password == "") {
		return Version{}, fault.Request("password", "give both a user name and a password, or neither")
	}
	// The registry that the operator named may have a private address. The target of a redirect may not.
	transport, err := r.config.Dialer.Transport([]string{reference.Address()}, "")
	if err != nil {
		return Version{}, fault.Request("reference", "the registry's address: %v", err)
	}
	defer transport.Close()
	limited, cancel := context.WithTimeout(ctx, pullTimeout)
	defer cancel()
	wasm, pinned, err := oci.Client{Reference: reference, Credential: credential, Transport: transport}.Pull(limited)
	if err != nil {
		return Version{}, err
	}
	return r.install(ctx, candidate{wasm: wasm, by: by, reference: pinned, mayReplace: always})
}

// FileProblem is why a file in the plugin folder was not installed.
type FileProblem struct {
	File  string `json:"file"`
	Error string `json:"error"`
}

// scanResult caches the outcome for a file. Its key covers the file's size and time, and the policy's revision.
type scanResult struct{ key, problem string }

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
		if key := fmt.Sprint(info.Size(), info.ModTime().UnixNano(), policy.Revision); result.key != key {
			result = scanResult{key: key}
			if err := r.installFile(ctx, root, name); fault.Code(err) != "" {
				result.problem = err.Error()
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

func (r *Registry) installFile(ctx context.Context, root *os.Root, name string) error {
	unreadable := fault.New(fault.Invalid, "invalid_module", "it is not a regular file that the host can read")
	// The agent's shell can write to this folder, so the file may be a named pipe, whose open would block.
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
	if err := r.config.DB.GetContext(ctx, &known, `SELECT EXISTS (SELECT FROM connector_versions WHERE digest = $1)`, digestOf(wasm)); err != nil || known {
		return err
	}
	_, err = r.install(ctx, candidate{wasm: wasm, by: access.PluginPath, mayReplace: func(Version) bool { return false }})
	return err
}
