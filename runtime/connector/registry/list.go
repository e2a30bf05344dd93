package registry

import (
	"context"
	"maps"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
)

// Current is the active version.
type Current = Version

// Connector is an installed connector: its active version, and all of them, newest first.
type Connector struct {
	Current
	Versions []Version `json:"versions"`
}

// List returns every connector, by id.
func (r *Registry) List(ctx context.Context) ([]Connector, error) {
	active, err := r.All(ctx)
	if err != nil {
		return nil, err
	}
	versions, err := r.stored(ctx, r.db, "", false)
	if err != nil {
		return nil, err
	}
	var built []string
	if err := r.db.SelectContext(ctx, &built, `SELECT source FROM connector_bundles`); err != nil {
		return nil, err
	}
	for id, bundle := range r.bundles {
		if !slices.Contains(built, bundle.Source) {
			v := unbuilt(bundle)
			v.Active = active[id].Digest == Unbuilt
			versions = append(versions, v)
		}
	}
	policy, err := r.Policy(ctx)
	if err != nil {
		return nil, err
	}
	byID := map[string][]Version{}
	for _, v := range versions {
		policy.mark(&v)
		if current, ok := active[v.ID]; ok && current.Digest == v.Digest {
			active[v.ID] = v
		} else if ok {
			v.Widens = pack.Widens(current.Manifest, v.Manifest)
		}
		byID[v.ID] = append(byID[v.ID], v)
	}
	list := []Connector{}
	for _, id := range slices.Sorted(maps.Keys(active)) {
		list = append(list, Connector{Current: active[id], Versions: byID[id]})
	}
	return list, nil
}
