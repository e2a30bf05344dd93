//go:build !linux

package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
)

var errNotLinux = errors.New("it needs bubblewrap, which exists only on Linux; run the host there")

func (s *Shell) probe() error { return errNotLinux }

func (s *Shell) run(context.Context, Job, Limits) (Result, error) { return Result{}, errNotLinux }

// Child is the helper's main function. It never returns.
func Child() {
	fmt.Fprintln(os.Stderr, errNotLinux)
	os.Exit(1)
}
