package messages

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strconv"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/document"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// MaxFile is the most bytes in a file, whether sent or received.
	MaxFile = driver.MaxFile
	// ChunkSize is how much of a file is stored or read at a time. Stored files depend on it.
	ChunkSize = 1 << 20
	// FileContext is, with a file's id and size, the context under which the file's key is sealed.
	FileContext = "file"
)

var (
	errFileGone    = fault.New(fault.NotFound, "not_found", "the host has deleted its copy of this file; the chat may still have it")
	errFileDamaged = fault.New(fault.Conflict, "file_damaged", "the host's copy of this file is damaged")
)

// fileStore keeps the contents of files. Each file has a key of its own, so a new master key rewrites no content.
// A chunk is bound to its file and its position, and the key to the file and its size. So no chunk can be moved or dropped unseen.
type fileStore struct {
	db     sqlx.ExtContext
	master *vault.Vault
}

// in returns the store as a transaction sees it.
func (s fileStore) in(tx *sqlx.Tx) fileStore { return fileStore{tx, s.master} }

// File is an uploaded file, or the cached copy of a received attachment.
type File struct {
	ID        string `db:"id" json:"id"`
	Name      string `db:"name" json:"name"`
	MediaType string `db:"media_type" json:"media_type"`
	Size      int64  `db:"size" json:"size"`

	store fileStore
	// key is nil for a file that an older version stored, until it is sealed.
	key *vault.Vault
}

func (f File) descriptor() abi.File {
	return abi.File{Handle: f.ID, Name: f.Name, MediaType: f.MediaType, Size: f.Size}
}

func (f File) keyContext() []string {
	return []string{FileContext, f.ID, strconv.FormatInt(f.Size, 10)}
}

func (f File) chunkContext(start int64) []string { return []string{f.ID, strconv.FormatInt(start, 10)} }

const (
	fileColumns = `id, name, media_type, coalesce(size, octet_length(data)) AS size`
	// wholeFileSQL leaves out a file that is still being stored.
	wholeFileSQL = `(size IS NOT NULL OR data IS NOT NULL)`
)

// find returns a file, or errFileGone.
func (s fileStore) find(ctx context.Context, id string) (File, error) {
	var row struct {
		File
		SealedKey []byte `db:"sealed_key"`
	}
	if err := sqlx.GetContext(ctx, s.db, &row, `SELECT `+fileColumns+`, sealed_key FROM files WHERE id = $1 AND `+wholeFileSQL, id); err != nil {
		return File{}, postgres.IfNoRows(err, errFileGone)
	}
	file := row.File
	if file.store = s; row.SealedKey == nil {
		return file, nil
	}
	key, err := s.master.UnsealKey(row.SealedKey, file.keyContext()...)
	if err != nil {
		return File{}, errFileDamaged.Because(err)
	}
	file.key = key
	return file, nil
}

// origin says how a file came to be stored.
type origin string

const (
	uploaded  origin = "upload"
	fromAgent origin = "agent"
	received  origin = "received"
)

// add stores a file, unless one has its id already.
func (s fileStore) add(ctx context.Context, file File, from origin, owner string, content io.Reader) error {
	created, err := postgres.Changed(s.db.ExecContext(ctx,
		`INSERT INTO files (id, name, media_type, origin, owner) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
		file.ID, postgres.Text(cmp.Or(file.Name, "file")), postgres.Text(cmp.Or(file.MediaType, "application/octet-stream")), from, postgres.Text(owner)))
	if !created {
		return err
	}
	return s.seal(ctx, file.ID, content, MaxFile)
}

// seal gives a file its content. The key is stored last, so a file that breaks off cannot be read.
func (s fileStore) seal(ctx context.Context, id string, content io.Reader, limit int64) error {
	file, buffer := File{ID: id, key: vault.NewKey()}, make([]byte, ChunkSize)
	for more := true; more; {
		chunk, err := readChunk(content, buffer)
		if err != nil {
			return err
		} else if len(chunk) == 0 {
			break
		} else if file.Size+int64(len(chunk)) > limit {
			return fault.New(fault.TooLarge, "too_large", "a file may have %d MiB", MaxFile>>20)
		}
		if _, err := s.db.ExecContext(ctx, `INSERT INTO sealed_chunks (file, start, sealed) VALUES ($1, $2, $3)`,
			id, file.Size, file.key.Seal(chunk, file.chunkContext(file.Size)...)); err != nil {
			return err
		}
		file.Size, more = file.Size+int64(len(chunk)), len(chunk) == ChunkSize
	}
	_, err := s.db.ExecContext(ctx, `
		WITH plain AS (DELETE FROM file_chunks WHERE file = $1)
		UPDATE files SET size = $2, sealed_key = $3, data = NULL WHERE id = $1`, id, file.Size, s.master.SealKey(file.key, file.keyContext()...))
	return err
}

// readChunk fills the buffer, unless the content ends first. io.ReadFull would not tell that from content that broke off.
func readChunk(content io.Reader, buffer []byte) ([]byte, error) {
	for filled := 0; filled < len(buffer); {
		n, err := content.Read(buffer[filled:])
		if filled += n; errors.Is(err, io.EOF) {
			return buffer[:filled], nil
		} else if err != nil {
			return nil, err
		}
	}
	return buffer, nil
}

// Open returns the file's content. The reader holds one chunk, and no database connection between
// reads. It fails with a fault if the file is damaged, or is deleted meanwhile.
func (f File) Open(ctx context.Context) *io.SectionReader {
	return io.NewSectionReader(&fileReader{ctx: ctx, file: f}, 0, f.Size)
}

// Bytes reads the whole file. The caller must have checked that it can afford Size.
func (f File) Bytes(ctx context.Context) ([]byte, error) {
	data := make([]byte, f.Size)
	_, err := io.ReadFull(f.Open(ctx), data)
	return data, err
}

// Document returns the file for reading its text.
func (f File) Document(ctx context.Context) document.File {
	file := document.File{Name: f.Name, Size: f.Size, Content: f.Open(ctx), Version: "stored " + f.ID}
	// An attachment that is downloaded again has its old id, and a new key.
	if f.key != nil {
		file.Version += " " + f.key.ID()
	}
	return file
}

// fileReader is for one goroutine at a time.
type fileReader struct {
	ctx   context.Context
	file  File
	start int64
	chunk []byte
}

func (r *fileReader) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at >= r.file.Size {
			return n, io.EOF
		}
		if start := at - at%ChunkSize; r.chunk == nil || start != r.start {
			r.start = start
			if r.chunk, err = r.load(start); err != nil {
				return n, err
			}
		}
		n += copy(p[n:], r.chunk[at-r.start:])
	}
	return n, nil
}

func (r *fileReader) load(start int64) ([]byte, error) {
	chunk, err := r.file.chunkAt(r.ctx, start)
	if errors.Is(err, sql.ErrNoRows) {
		current, findErr := r.file.store.find(r.ctx, r.file.ID)
		if findErr != nil {
			return nil, findErr
		} else if r.file.key == nil && current.key != nil {
			r.file.key = current.key // It was sealed since it was opened.
			return r.load(start)
		}
	} else if err != nil {
		return nil, err
	}
	if int64(len(chunk)) != min(ChunkSize, r.file.Size-start) {
		return nil, errFileDamaged
	}
	return chunk, nil
}

func (f File) chunkAt(ctx context.Context, start int64) (chunk []byte, err error) {
	if f.key == nil {
		err = sqlx.GetContext(ctx, f.store.db, &chunk, `
			SELECT substring(data FROM $2::int + 1 FOR $3::int) FROM files WHERE id = $1 AND octet_length(data) > $2::int
			UNION ALL SELECT data FROM file_chunks WHERE file = $1 AND start = $2::int`, f.ID, start, ChunkSize)
		return chunk, err
	}
	if err := sqlx.GetContext(ctx, f.store.db, &chunk, `SELECT sealed FROM sealed_chunks WHERE file = $1 AND start = $2`, f.ID, start); err != nil {
		return nil, err
	}
	if chunk, err = f.key.Unseal(chunk, f.chunkContext(start)...); err != nil {
		return nil, errFileDamaged.Because(err)
	}
	return chunk, nil
}

// SealPlainFiles seals the files that older versions stored, each in a transaction of its own. One that fails stops no other.
func SealPlainFiles(ctx context.Context, db *postgres.DB, master *vault.Vault) (failures error) {
	for id := ""; ctx.Err() == nil; {
		if err := db.GetContext(ctx, &id, `SELECT id FROM files WHERE sealed_key IS NULL AND id > $1 AND `+wholeFileSQL+` ORDER BY id LIMIT 1`, id); err != nil {
			return errors.Join(failures, postgres.IfNoRows(err, nil))
		}
		if err := db.Tx(ctx, func(tx *sqlx.Tx) error {
			// Another replica may be at it. This lock lets a message take the file meanwhile.
			if err := tx.GetContext(ctx, &id, `SELECT id FROM files WHERE id = $1 AND sealed_key IS NULL FOR NO KEY UPDATE SKIP LOCKED`, id); err != nil {
				return postgres.IfNoRows(err, nil)
			}
			store := fileStore{tx, master}
			file, err := store.find(ctx, id)
			if err != nil {
				return err
			}
			return store.seal(ctx, id, file.Open(ctx), file.Size)
		}); err != nil {
			failures = cmp.Or(failures, fmt.Errorf("the file %s: %w", id, err))
		}
	}
	return ctx.Err()
}
