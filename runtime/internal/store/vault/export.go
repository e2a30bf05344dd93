package vault

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// exportedFile holds the id of the key file's key, once that has a copy outside the data directory.
const exportedFile = keyFile + ".exported"

// ExportName is the name of the file that the key is exported to.
func (v *Vault) ExportName() string { return "bulkhead-" + v.ID() + ".key" }

// Exported reports whether the data directory's key is known to have a copy elsewhere.
func (v *Vault) Exported(dir string) bool {
	id, _ := os.ReadFile(filepath.Join(dir, exportedFile)) // Without the file, the key is exported again.
	return strings.TrimSpace(string(id)) == v.ID()
}

// NoteExported records that the data directory's key has a copy elsewhere.
func (v *Vault) NoteExported(dir string) error {
	return writeDurably(filepath.Join(dir, exportedFile), v.ID()+"\n")
}

// Export writes the key to a file that only its owner can read. It never replaces a file that holds anything else.
func (v *Vault) Export(path string) error {
	var existing Keyring
	if err := existing.AddFile(path); errors.Is(err, fs.ErrNotExist) {
		return writeDurably(path, v.Key()+"\n")
	} else if existing.Find(v.ID()) == nil {
		return fmt.Errorf("%s exists, and the key never replaces a file; choose another name with --key-file", path)
	}
	return nil
}
