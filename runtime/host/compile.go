package host

import "os"

// CompileCommand returns the command that compiles a module in a process of its own, for a program that
// runs modules with no host. That program must call RunChild first of all.
func CompileCommand() ([]string, error) {
	self, err := os.Executable()
	return []string{self, compileChild}, err
}
