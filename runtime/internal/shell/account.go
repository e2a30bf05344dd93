package shell

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"sync"
)

// account is who commands run as under a root host.
type account struct{ UID, GID int }

// rootsAccount avoids the accounts that the database prefers.
var rootsAccount = sync.OnceValues(func() (account, error) {
	for _, name := range []string{"bulkhead-shell", "nobody"} {
		found, err := user.Lookup(name)
		if err != nil || found.Uid == "0" || found.Gid == "0" {
			continue
		}
		var a account
		_, err = fmt.Sscan(found.Uid+" "+found.Gid, &a.UID, &a.GID)
		return a, err
	}
	return account{}, errors.New("commands cannot run as root, and there is no other account; " +
		"add one with `useradd --system bulkhead-shell` and restart")
})

// Chown gives a file or directory that the host has just created to the account
// that commands run as, so that they can change it. It does nothing unless the host is root.
func (s *Shell) Chown(file *os.File) error {
	if os.Geteuid() != 0 {
		return nil
	}
	a, err := rootsAccount()
	if err != nil {
		return nil //nolint:nilerr // Without an account no command runs, and file tools must still work.
	}
	return file.Chown(a.UID, a.GID)
}
