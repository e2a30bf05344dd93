package host

import (
	"os"

	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
	"github.com/bulkhead-host/bulkhead/runtime/internal/shell"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance/update"
)

// A host starts its own binary with one of these arguments for work that needs a process of its own.
const (
	compileChild  = "internal-compile"
	documentChild = "internal-document"
	shellChild    = "internal-shell"
	updateChild   = "internal-update"
)

// RunChild does not return if this process is such a child. A program that calls Open must call it first of all.
func RunChild() {
	if len(os.Args) < 2 {
		return
	}
	children := map[string]func(){compileChild: sandbox.CompileChild, documentChild: document.Child, shellChild: shell.Child, updateChild: update.RunChild}
	if run := children[os.Args[1]]; run != nil {
		run()
	}
}

func (c *Config) child(argument string) []string { return []string{c.self, argument} }
