//go:build !dist

package pack

import "embed"

// prebuilt is empty outside a release.
var prebuilt embed.FS
