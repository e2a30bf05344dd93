//go:build dist

package pack

import "embed"

// prebuilt holds the modules that `just dist` has built.
//
//go:embed built/*.wasm
var prebuilt embed.FS
