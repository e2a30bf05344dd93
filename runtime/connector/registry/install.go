package registry

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/standalone"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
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
}

// Upload checks and stores a module. A connector's first version becomes active, and a later one does not.
func (r *Registry) Upload(ctx context.Context, by access.Caller, wasm []byte) (Version, error) {
	return r.install(ctx, candidate{wasm: wasm, by: by})
}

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
	m, err := manifest.FromModule(c.wasm)
	if err != nil {
		return Version{}, err
	}
	v := describe(m, digestOf(c.wasm))
	v.Bundled, v.Signer, v.Reference = c.bundleSource != "", signer, c.reference
	// This spares a refused module the compiler. The check counts only under the lock, below.
	if err := r.checkAdmissible(ctx, r.config.DB, c, v); err != nil {
		return Version{}, err
	}
	operations, err := r.examine(ctx, c.wasm, m)
	if err != nil {
		return Version{}, err
	}
	err = r.Change(ctx, m.ID, func(tx *sqlx.Tx) error {
		if err := r.checkAdmissible(ctx, tx, c, v); err != nil {
			return err
		}
		if v.Active, err = r.becomesActive(ctx, tx, v); err != nil {
			return err
		}
		if err := r.store(ctx, tx, c, v, operations); err != nil {
			return err
		}
		v, err = r.Find(ctx, tx, v.ID, v.Digest)
		return err
	})
	return v, err
}

// checkAdmissible refuses a module that is unlike the stored one of its version, and a removed one from the plugin folder.
func (r *Registry) checkAdmissible(ctx context.Context, q sqlx.QueryerContext, c candidate, v Version) error {
	if c.by.Is(access.PluginPath) {
		var removed bool
		if err := sqlx.GetContext(ctx, q, &removed, `SELECT EXISTS (SELECT FROM removed_modules WHERE digest = $1)`, v.Digest); err != nil {
			return err
		} else if removed {
			return errRemoved
		}
	}
	if v.Bundled || v.IsDev() {
		return nil
	}
	namesakes, err := r.stored(ctx, q, v.ID, false)
	if err != nil || slices.ContainsFunc(namesakes, func(other Version) bool { return other.Digest == v.Digest }) {
		return err
	}
	namesakes = slices.DeleteFunc(namesakes, func(other Version) bool { return other.Version != v.Version || other.Bundled })
	for _, other := range namesakes {
		stored, err := module(ctx, q, other.Digest)
		if err != nil || bytes.Equal(pack.Unsigned(stored), pack.Unsigned(c.wasm)) {
			return err
		}
	}
	if len(namesakes) == 0 {
		return nil
	}
	return fault.New(fault.Conflict, "version_exists", `%s %s is stored already, with other code or another manifest (%.19s); give this module a new "version" in its manifest`,
		v.ID, v.Version, namesakes[0].Digest)
}

// examine compiles a module to check that it can run, which also caches its machine code, and asks it for its operations.
func (r *Registry) examine(ctx context.Context, wasm []byte, m *abi.Manifest) (Offer, error) {
	module, err := r.config.Engine.Load(ctx, wasm, manifest.SandboxLimits(m))
	if invalid, ok := errors.AsType[*sandbox.InvalidError](err); ok {
		return Offer{}, manifest.Refuse("%v", invalid)
	} else if err != nil {
		return Offer{}, err
	}
	defer module.Close()
	offer, err := OfferOf(standalone.Operations(ctx, module, m))
	return offer, cmp.Or(ctx.Err(), err)
}

// becomesActive reports whether a version is active without an activation: a connector's first one is, and a
// bundled one that takes the place of a bundled one and asks for nothing more.
func (r *Registry) becomesActive(ctx context.Context, tx *sqlx.Tx, v Version) (bool, error) {
	active, err := r.active(ctx, tx, v.ID)
	if err != nil {
		return false, err
	}
	switch current, exists := active[v.ID]; {
	case !exists:
		return true, distinct.Name{What: "connector", Field: "id", Text: v.ID, MayReuse: true}.FromStored(ctx, tx,
			`SELECT connector FROM connector_versions UNION SELECT unnest($1::text[])`, pq.Array(slices.Collect(maps.Keys(r.bundles))))
	case current.Digest == v.Digest || current.Digest == Unbuilt && v.Bundled:
		return true, nil
	case !v.Bundled || !current.Bundled || bundleWidens(current.Manifest, v.Manifest):
		return false, nil
	}
	uses, err := r.config.Review(ctx, tx, v.Manifest)
	return !slices.ContainsFunc(uses, func(u Use) bool { return u.Code != "" }), err
}

// bundleWidens leaves out how webhooks are verified, and new reads. Both come with the host's own binary, and
// a version that waited for an operator would keep its fixes from everyone who does not look.
func bundleWidens(accepted, next *abi.Manifest) bool {
	compared := *next
	if accepted.Webhook != nil && next.Webhook != nil {
		compared.Webhook = accepted.Webhook
	}
	compared.Endpoints = maps.Clone(next.Endpoints)
	maps.DeleteFunc(compared.Endpoints, func(name string, _ abi.Endpoint) bool { return isNewRead(accepted, next, name) })
	compared.Credentials = slices.DeleteFunc(slices.Clone(next.Credentials), func(c abi.Credential) bool { return isNewRead(accepted, next, c.Endpoint) })
	return len(pack.Widens(accepted, &compared)) > 0
}

// isNewRead reports whether an endpoint is new, and only reads listed paths of an accepted endpoint's origin, with that one's credentials.
func isNewRead(accepted, next *abi.Manifest, name string) bool {
	added := next.Endpoints[name]
	if _, known := accepted.Endpoints[name]; known || !slices.Equal(added.Methods, []string{"GET"}) || len(added.Paths) == 0 {
		return false
	}
	for other, e := range accepted.Endpoints {
		if e.Origin == added.Origin && reflect.DeepEqual(e.When, added.When) && reflect.DeepEqual(credentialsOf(accepted, other), credentialsOf(next, name)) {
			return true
		}
	}
	return false
}

func credentialsOf(m *abi.Manifest, endpoint string) (credentials []abi.Credential) {
	for _, c := range m.Credentials {
		if c.Endpoint == endpoint {
			c.Endpoint = ""
			credentials = append(credentials, c)
		}
	}
	return credentials
}

func (r *Registry) store(ctx context.Context, tx *sqlx.Tx, c candidate, v Version, offer Offer) error {
	encoded, err := manifest.ToCBOR(v.Manifest)
	if err != nil {
		return err
	}
	operations, err := abi.Marshal(offer)
	if err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, `
		WITH wanted_again AS (DELETE FROM removed_modules WHERE digest = $1)
		INSERT INTO connector_versions (digest, connector, manifest, module, uploaded_by, signer, reference, operations)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING`,
		v.Digest, v.ID, encoded, c.wasm, postgres.Text(c.by.Name), v.Signer, v.Reference, operations); err != nil {
		return err
	}
	if v.Bundled {
		if _, err := tx.ExecContext(ctx, `INSERT INTO connector_bundles VALUES ($1, $2) ON CONFLICT DO NOTHING`, c.bundleSource, v.Digest); err != nil {
			return err
		}
	}
	if v.Active {
		if err := r.SetActive(ctx, tx, v.ID, v.Digest); err != nil {
			return err
		}
	}
	return audit.Record(ctx, tx, c.by, "connector.upload", v.ID, audit.Detail{
		"version": v.Version, "digest": v.Digest, "active": v.Active, "signer": v.Signer, "reference": v.Reference,
	})
}
