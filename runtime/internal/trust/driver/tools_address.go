package driver

// ToolsAddress returns the address under which Invoke sends its requests. Its path and query may hold a secret.
func (d *Driver) ToolsAddress() string { return d.grant.ToolsAddress() }
