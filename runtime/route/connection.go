package route

import (
	"cmp"
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// ConnectionSettings tell a local agent where to log in. They hold no token, and authorize nobody.
type ConnectionSettings struct {
	HubURL         string `json:"hubUrl"`
	ClientAppID    string `json:"clientAppId"`
	Workspace      string `json:"workspace"`
	ConnectionName string `json:"connectionName"`
}

// ConnectionSettings returns the settings for one of a client's workspaces. The name is only a label, and may be empty.
func (s *Store) ConnectionSettings(ctx context.Context, by access.Caller, hubURL, appID, workspace, name string) (ConnectionSettings, error) {
	client, err := s.Client(ctx, appID)
	if err != nil {
		return ConnectionSettings{}, err
	}
	if _, err := s.Route(ctx, by, workspace); err != nil {
		return ConnectionSettings{}, err
	} else if !RouteListed(client.AllowedRoutes, workspace) {
		return ConnectionSettings{}, RouteNotForClient(workspace).At("workspace")
	}
	var c checker
	c.text("name", &name, maxName)
	return ConnectionSettings{hubURL, appID, workspace, cmp.Or(name, workspace)}, c.err
}
