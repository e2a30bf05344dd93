package release

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Stored names the registry's version where it is embedded, since it has a field called Version.
type Stored = registry.Version

// Compared is a version, compared with the active one.
type Compared struct {
	Stored
	Difference
	// OnTrial names the connections that run it in place of the active one.
	OnTrial []string `json:"on_trial,omitempty"`
}

// Connector is an installed connector: its active version, and all of them, newest first.
type Connector struct {
	Compared
	Operations
	Versions []Compared `json:"versions"`
	// Revision changes when a version is stored, removed or activated.
	Revision string `json:"revision"`
	// Release is the latest.
	Release *Release `json:"release,omitempty"`
}

// Connectors is the installed connectors, by id.
type Connectors struct {
	Connectors []Connector `json:"connectors"`
}

// List returns every connector. It runs no module.
func (r *Releases) List(ctx context.Context, by access.Caller) (list Connectors, err error) {
	installed, err := r.config.Registry.List(ctx)
	if err != nil {
		return list, err
	}
	var releases []*Release
	if err := r.config.DB.SelectContext(ctx, &releases, selectReleases+`ORDER BY id`); err != nil {
		return list, err
	}
	latest := map[string]*Release{}
	for _, release := range releases {
		// A cause names a connection, and quotes its error.
		if latest[release.Connector] = release; !by.Can(access.ConnectionsRead) || !by.Scope.Connections.Contains("*") {
			release.Cause = ""
		}
	}
	trials, err := catalog.Trials(ctx, r.config.DB)
	if err != nil {
		return list, err
	}
	onTrial := map[string][]string{}
	for _, connection := range trials {
		if by.Scope.Connections.Contains(connection.ID) {
			onTrial[connection.Trial] = append(onTrial[connection.Trial], connection.ID)
		}
	}
	for _, c := range installed {
		active := offered{Version: c.Active}
		if active.offer, err = r.config.Registry.StoredOffer(ctx, r.config.DB, c.Active); err != nil {
			return list, err
		}
		connector := Connector{Compared: Compared{Stored: c.Active}, Operations: Summarize(active.offer), Revision: c.Revision, Release: latest[c.Active.ID]}
		for _, stored := range c.Versions {
			offer, err := r.config.Registry.StoredOffer(ctx, r.config.DB, stored)
			if err != nil {
				return list, err
			}
			v := Compared{Stored: stored, OnTrial: onTrial[stored.Digest]}
			if !stored.Active {
				v.Difference = compare(active, offered{stored, offer})
			}
			connector.Versions = append(connector.Versions, v)
		}
		list.Connectors = append(list.Connectors, connector)
	}
	return list, nil
}
