// Package runtime holds the host's parts, each in a folder of its own.
package runtime

import "embed"

// Source holds the test kit and all that it may import, for a new connector's
// own copy. Package pack is listed by file to leave a release's built modules out.
//
//go:embed connectortest fault strictjson internal/textfile internal/trust testsupport/testenv connector/pack/*.go connector/pack/guest.*
var Source embed.FS
