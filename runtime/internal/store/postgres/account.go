package postgres

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// account is the user that PostgreSQL runs as when the host runs as root, which
// PostgreSQL refuses to do. A nil account means the host's own user.
type account struct {
	name     string
	uid, gid int
}

// serverAccount chooses the account, and prefers the user who already owns the cluster.
func serverAccount(home string) (*account, error) {
	if os.Geteuid() != 0 {
		return nil, nil //nolint:nilnil // A nil account is valid.
	}
	info, err := os.Stat(home)
	if err != nil {
		return nil, err
	}
	candidates := []string{"bulkhead", "postgres", "nobody"}
	if owner, err := user.LookupId(strconv.Itoa(ownerOf(info))); err == nil {
		candidates = append([]string{owner.Username}, candidates...)
	}
	for _, name := range candidates {
		found, err := user.Lookup(name)
		if err != nil || found.Uid == "0" {
			continue
		}
		a := &account{name: name}
		if _, err := fmt.Sscan(found.Uid+" "+found.Gid, &a.uid, &a.gid); err != nil {
			return nil, err
		}
		if inheritedHome == "" {
			return a, a.allowAccessTo(filepath.Dir(home))
		}
		return a, nil
	}
	return nil, errors.New("it cannot run as root, and there is no other account; " +
		"add one with `useradd --system bulkhead`, or set DATABASE_URL")
}

// serverHome is the path by which the server process reaches the cluster's home.
func (c *Cluster) serverHome() string {
	if c.account != nil && inheritedHome != "" {
		return inheritedHome
	}
	return c.home
}

func (a *account) is(uid int) bool { return a != nil && a.uid == uid }

func (a *account) credential() *syscall.Credential {
	if a == nil {
		return nil
	}
	return &syscall.Credential{Uid: uint32(a.uid), Gid: uint32(a.gid)}
}

// takeOwnership makes dir private to the account. It also changes the owner of the
// contents, which belong to root if root has copied the directory.
func (a *account) takeOwnership(dir string) error {
	if err := os.Chmod(dir, 0o700); err != nil || a == nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if info, err := root.Stat("."); err != nil || ownerOf(info) == a.uid {
		return err
	}
	err = fs.WalkDir(root.FS(), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == "." {
			return err
		}
		return root.Lchown(path, a.uid, a.gid)
	})
	if err != nil {
		return err
	}
	// The directory itself comes last, so that the next start finishes an interrupted pass.
	return root.Lchown(".", a.uid, a.gid)
}

// allowAccessTo lets the account traverse the data directory. The directories
// above it are not the host's to change, so they are only checked.
func (a *account) allowAccessTo(dir string) error {
	if err := a.canEnter(filepath.Dir(dir)); err != nil {
		return err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	return os.Chmod(dir, info.Mode()|0o011)
}

func (a *account) canEnter(dir string) error {
	if a == nil {
		return nil
	}
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		info, err := os.Stat(dir)
		if err != nil {
			return err
		}
		search := fs.FileMode(0o001)
		if ownerOf(info) == a.uid {
			search = 0o100
		} else if int(info.Sys().(*syscall.Stat_t).Gid) == a.gid {
			search = 0o010
		}
		if info.Mode()&search == 0 {
			return fmt.Errorf("under root it runs as the user %s, who may not enter %s; "+
				"allow that with chmod o+x, or use --data /var/lib/bulkhead", a.name, dir)
		}
	}
	return nil
}

func ownerOf(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
