// Package guests holds the SDK and the bundled connectors, each in a folder of its own. The connectors use only
// the public API, as an outside author's would. A folder whose name ends in "test" holds the server that a
// connector is tested against. Start reading at package sdk.
package guests

import "embed"

// Source is everything below this folder. The host builds a bundled connector from it on first use.
//
//go:embed *
var Source embed.FS
