package maintenance

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"
)

// archiveFormat is gzip over lines of JSON: a Header, then for each table a line
// with its name and a line for each row in PostgreSQL's own text form, then an end.
const archiveFormat = 1

// Header is an archive's first line.
type Header struct {
	Format    int       `json:"bulkhead_backup"`
	Note      string    `json:"note"`
	LeftOut   []string  `json:"left_out"`
	CreatedAt time.Time `json:"created_at"`
	// Schema is the last migration that the rows have had.
	Schema int64 `json:"schema"`
	// KeyFingerprint tells the right master key from a wrong one. MasterKey is empty unless it was asked for.
	KeyFingerprint []byte           `json:"key_fingerprint"`
	MasterKey      string           `json:"master_key,omitempty"`
	Sequences      map[string]int64 `json:"sequences"`
}

// line is any later line. It has one of its fields.
type line struct {
	Table string `json:"table,omitempty"`
	Row   string `json:"row,omitempty"`
	// End is the number of rows in the archive.
	End *int64 `json:"end,omitempty"`
}

var errDamaged = errors.New("the archive is cut short or damaged, or is not a Bulkhead backup")

// readArchive calls row for each row, and succeeds only if the whole archive is sound.
func readArchive(archive io.Reader, row func(table, text string) error) (header Header, err error) {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return header, errDamaged
	}
	lines := json.NewDecoder(plain)
	if lines.Decode(&header) != nil || header.Format == 0 {
		return header, errDamaged
	} else if header.Format > archiveFormat {
		return header, fmt.Errorf("the archive has format %d; restore it with the newer Bulkhead that made it", header.Format)
	}
	for table, rows := "", int64(0); ; {
		var l line
		switch err := lines.Decode(&l); {
		case err != nil:
			return header, errDamaged
		case l.Table != "":
			table = l.Table
		case l.End == nil:
			if err := row(table, l.Row); err != nil {
				return header, err
			}
			rows++
		// Reading on to the end is what checks gzip's checksum.
		case *l.End != rows || lines.Decode(&l) != io.EOF: //nolint:errorlint // An unexpected end must not pass.
			return header, errDamaged
		default:
			return header, nil
		}
	}
}
