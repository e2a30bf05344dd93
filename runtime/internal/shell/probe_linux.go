package shell

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"
)

const probeTimeout = 30 * time.Second

func findBubblewrap() (string, error) {
	path, err := exec.LookPath("bwrap")
	if err != nil {
		return "", errors.New("the program bwrap is missing; install the package bubblewrap, as with `apt-get install bubblewrap`")
	}
	return path, nil
}

func (s *Shell) probe() error {
	if s.binaryErr != nil {
		return fmt.Errorf("cannot open its helper: %w", s.binaryErr)
	}
	if _, err := findBubblewrap(); err != nil {
		return err
	}
	if _, err := os.Stat(bash); err != nil {
		return fmt.Errorf("the program %s is missing; install the package bash", bash)
	}
	name, err := os.MkdirTemp("", "bulkhead-shell-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(name)
	dir, err := os.Open(name)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := s.Chown(dir); err != nil {
		return err
	}
	result, err := s.run(context.Background(), Job{Command: ": >probe", Workspace: dir}, Limits{Time: probeTimeout}.withDefaults())
	if err != nil {
		return fmt.Errorf("%w%s", err, remedy(err.Error()))
	}
	if result.ExitCode != 0 {
		return fmt.Errorf("a trial command ended with status %d: %s", result.ExitCode, strings.TrimSpace(result.Output+" "+result.Stopped))
	}
	return nil
}

// remedy says how to mend what bubblewrap or the kernel complained of.
func remedy(complaint string) string {
	switch {
	case strings.Contains(complaint, "useradd"):
		return ""
	case strings.Contains(complaint, "Unknown option"):
		return "; install bubblewrap 0.10 or later, or your distribution's updated package"
	case strings.Contains(complaint, "execvp"):
		return "; let every user execute the host's binary, with chmod a+rx"
	}
	return "; the kernel must allow unprivileged user namespaces: see the sysctls user.max_user_namespaces, " +
		"kernel.unprivileged_userns_clone and kernel.apparmor_restrict_unprivileged_userns, " +
		"and in a container, its seccomp and AppArmor profiles and its masked /proc paths"
}
