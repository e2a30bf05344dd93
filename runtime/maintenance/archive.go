package maintenance

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
)

// archiveFormat is the version of the format. Format 1 is gzipped lines of JSON: a Header, then for each table a line
// with its name and a line for each row in PostgreSQL's text form, then an end line. Format 2 has a tar file of the
// folders after the end line, and is sealed as a whole.
const archiveFormat = 2

// Header is an archive's first line.
type Header struct {
	Format    int       `json:"bulkhead_backup"`
	CreatedAt time.Time `json:"created_at"`
	// Schema is the last migration that had been applied.
	Schema         int64            `json:"schema"`
	KeyFingerprint []byte           `json:"key_fingerprint"`
	Sequences      map[string]int64 `json:"sequences"`
	// MasterKey is set only in format 1, and only if the operator asked for it.
	MasterKey string `json:"master_key,omitempty"`
	// Serving says that a host was running, and so may have done more since.
	Serving bool `json:"serving,omitempty"`
	// Stopped says that no host was running or held. Format 1 has neither mark.
	Stopped bool `json:"stopped,omitempty"`
	// WorkspaceRoot is where the workspaces were. It is empty if the archive has none.
	WorkspaceRoot string `json:"workspace_root,omitempty"`
}

// line is any line after the header. One of its fields is set.
type line struct {
	Table string `json:"table,omitempty"`
	Row   string `json:"row,omitempty"`
	// End is the number of rows in the archive.
	End *int64 `json:"end,omitempty"`
}

var errDamaged = errors.New("the archive is cut short or damaged, or is not a Bulkhead backup")

// Archive is a backup that has been read to its end and found intact.
type Archive struct {
	Header
	// Key is the master key that it was taken under.
	Key  *vault.Vault
	file io.ReadSeeker
	keys *vault.Keyring
}

// OpenArchive checks a whole archive, and that this binary can restore it. If keys lacks its key, the error is a *vault.MissingKeyError.
func OpenArchive(file io.ReadSeeker, keys *vault.Keyring) (*Archive, error) {
	a := &Archive{file: file, keys: keys}
	rest, err := a.readRows(func(string, string) error { return nil })
	if err == nil && a.Format > 1 {
		err = readEntries(rest, func(*tar.Header, io.Reader) error { return nil })
	}
	if err != nil {
		return nil, err
	}
	// The checksum and the seal are verified only at the very end.
	if _, err := rest.ReadByte(); err != io.EOF { //nolint:errorlint // Only a clean io.EOF will do.
		return nil, errDamaged
	}
	if newest := postgres.NewestMigration(); a.Schema > newest {
		return nil, fmt.Errorf("the archive has schema version %d, and this binary knows %d; restore it with a newer Bulkhead", a.Schema, newest)
	}
	if a.Format == 1 {
		if enclosed, err := vault.FromKey(a.MasterKey, "the archive"); err == nil {
			keys.Add(enclosed)
		}
		if a.Key = keys.Find(vault.IDOf(a.KeyFingerprint)); a.Key == nil {
			return nil, &vault.MissingKeyError{ID: vault.IDOf(a.KeyFingerprint)}
		}
	}
	return a, nil
}

// open reads the header, and returns what follows it.
func (a *Archive) open() (*bufio.Reader, error) {
	if _, err := a.file.Seek(0, io.SeekStart); err != nil {
		return nil, err
	}
	buffered := bufio.NewReader(a.file)
	start, _ := buffered.Peek(2) // What is shorter fails below.
	compressed, sealed := io.Reader(buffered), string(start) != "\x1f\x8b"
	if sealed {
		var err error
		compressed, a.Key, err = a.keys.UnsealStream(buffered)
		if _, missing := errors.AsType[*vault.MissingKeyError](err); missing {
			return nil, err
		} else if err != nil {
			return nil, errDamaged
		}
	}
	plain, err := gzip.NewReader(compressed)
	if err != nil {
		return nil, errDamaged
	}
	lines := bufio.NewReaderSize(plain, 64<<10)
	switch err := readLine(lines, &a.Header); {
	case err != nil:
		return nil, err
	case a.Format > archiveFormat:
		return nil, fmt.Errorf("the archive has format %d; restore it with the newer Bulkhead that made it", a.Format)
	case a.Format < 1 || sealed != (a.Format > 1):
		return nil, errDamaged
	case a.Format == 1 && a.Schema > postgres.MaxSchemaVersion:
		// The version is that of another application, which shared goose's table with the release that had schema 8.
		a.Schema = 8
	}
	return lines, nil
}

func readLine(lines *bufio.Reader, into any) error {
	if text, err := lines.ReadBytes('\n'); err != nil || json.Unmarshal(text, into) != nil {
		return errDamaged
	}
	return nil
}

// readRows reads the archive from its start, calls row for each row, and returns what follows the end line.
func (a *Archive) readRows(row func(table, text string) error) (*bufio.Reader, error) {
	lines, err := a.open()
	for table, rows := "", int64(0); err == nil; {
		var l line
		switch err = readLine(lines, &l); {
		case err != nil:
		case l.Table != "":
			table = l.Table
		case l.End == nil:
			err = row(table, l.Row)
			rows++
		case *l.End != rows:
			err = errDamaged
		default:
			return lines, nil
		}
	}
	return nil, err
}
