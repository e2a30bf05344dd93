package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

// readText reads a file as an editor or a shell's redirection saved it, or with "-" standard input.
func readText(path string) (data []byte, err error) {
	if path == "-" {
		data, err = io.ReadAll(os.Stdin)
	} else {
		data, err = os.ReadFile(path)
	}
	return []byte(workspace.Text(data)), err
}

// writeKey makes a file that only its owner can read, and never replaces one.
func writeKey(path string, key []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists already, and is kept; choose another name", path)
	} else if err != nil {
		return err
	}
	_, err = file.Write(key)
	return errors.Join(err, file.Close())
}
