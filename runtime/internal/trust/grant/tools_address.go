package grant

// ToolsAddress returns the address under which tool calls are sent, or "" if the settings give none.
// Its path and query may hold a secret.
func (g *Grant) ToolsAddress() string {
	if g.Manifest.Tools == nil || g.endpoints[g.Manifest.Tools.Endpoint] == nil {
		return ""
	}
	origin := g.endpoints[g.Manifest.Tools.Endpoint].origin
	return origin.String() + origin.Path + "?" + origin.Query
}
