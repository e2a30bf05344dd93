package messages

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

const (
	// MaxFile is the most bytes in a file, whether sent or received.
	MaxFile = driver.MaxFile
	// ChunkSize is how much of a file is stored or read at a time. A smaller file is kept in its own row.
	ChunkSize = 1 << 20
)

// File is an uploaded file, or the cached copy of a received attachment.
type File struct {
	ID        string `db:"id" json:"id"`
	Name      string `db:"name" json:"name"`
	MediaType string `db:"media_type" json:"media_type"`
	Size      int64  `db:"size" json:"size"`

	db *postgres.DB
}

func (f File) descriptor() abi.File {
	return abi.File{Handle: f.ID, Name: f.Name, MediaType: f.MediaType, Size: f.Size}
}

const fileColumns = `id, name, media_type, coalesce(size, octet_length(data)) AS size`

func findFile(ctx context.Context, db *postgres.DB, id string) (File, error) {
	file := File{db: db}
	err := db.GetContext(ctx, &file, `SELECT `+fileColumns+` FROM files WHERE id = $1`, id)
	return file, err
}

// Open returns the file's content. The reader holds one chunk, and no database connection between
// reads. It fails with sql.ErrNoRows if the file is deleted meanwhile.
func (f File) Open(ctx context.Context) io.Reader { return &fileReader{ctx: ctx, file: f} }

// Bytes reads the whole file. The caller must have checked that it can afford Size.
func (f File) Bytes(ctx context.Context) ([]byte, error) {
	data := make([]byte, f.Size)
	_, err := io.ReadFull(f.Open(ctx), data)
	return data, err
}

type fileReader struct {
	ctx    context.Context
	file   File
	offset int64
	unread []byte
}

func (r *fileReader) Read(p []byte) (int, error) {
	if r.offset == r.file.Size {
		return 0, io.EOF
	}
	if len(r.unread) == 0 {
		// A file in its own row may have any size, if an older version stored it.
		if err := r.file.db.GetContext(r.ctx, &r.unread, `
			SELECT substring(data FROM $2::int + 1 FOR $3::int) FROM files WHERE id = $1 AND octet_length(data) > $2::int
			UNION ALL SELECT data FROM file_chunks WHERE file = $1 AND start = $2::int`, r.file.ID, r.offset, ChunkSize); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.unread)
	r.unread, r.offset = r.unread[n:], r.offset+int64(n)
	return n, nil
}

// storeFile writes a file, unless one has its id already. It returns the number of bytes that it read.
func storeFile(ctx context.Context, e sqlx.ExecerContext, file File, content io.Reader) (size int64, err error) {
	buffer := make([]byte, ChunkSize)
	chunk, err := readChunk(content, buffer)
	if err != nil {
		return 0, err
	}
	small := sql.Null[[]byte]{V: chunk, Valid: len(chunk) < ChunkSize}
	created, err := postgres.Changed(e.ExecContext(ctx,
		`INSERT INTO files (id, name, media_type, data) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`, file.ID, file.Name, file.MediaType, small))
	if !created || small.Valid {
		return int64(len(chunk)), err
	}
	for len(chunk) > 0 {
		if size+int64(len(chunk)) > MaxFile {
			return 0, fault.New(fault.TooLarge, "too_large", "a file may have %d MiB", MaxFile>>20)
		}
		if _, err := e.ExecContext(ctx, `INSERT INTO file_chunks (file, start, data) VALUES ($1, $2, $3)`, file.ID, size, chunk); err != nil {
			return 0, err
		}
		size += int64(len(chunk))
		if chunk, err = readChunk(content, buffer); err != nil {
			return 0, err
		}
	}
	_, err = e.ExecContext(ctx, `UPDATE files SET size = $2 WHERE id = $1`, file.ID, size)
	return size, err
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

func newFile(db *postgres.DB, id, name, mediaType string) File {
	return File{db: db, ID: id, Name: postgres.Text(cmp.Or(name, "file")), MediaType: postgres.Text(cmp.Or(mediaType, "application/octet-stream"))}
}

// AddFile stores a file, so that a message can carry it.
func (o *Outbox) AddFile(ctx context.Context, name, mediaType string, content io.Reader) (file File, err error) {
	const maxName = 255
	if name = strings.TrimSpace(name); name == "" || max(len(name), len(mediaType)) > maxName {
		return File{}, fault.Request("name", `add "?name=" with a file name of up to %d bytes`, maxName)
	}
	// A transaction would hold a connection for as long as the sender takes. Nobody learns the id before the file is whole.
	file = newFile(o.db, rand.Text(), name, mediaType)
	if file.Size, err = storeFile(ctx, o.db, file, content); err == nil && file.Size == 0 {
		err = fault.Request("", "the body is empty; send the file's bytes")
	}
	if err != nil {
		// If this fails too, retention removes what was stored.
		_, _ = o.db.ExecContext(ctx, `DELETE FROM files WHERE id = $1`, file.ID)
		return File{}, err
	}
	return file, nil
}

// SentFile returns a file of an entry in the caller's scope.
func (o *Outbox) SentFile(ctx context.Context, by access.Caller, id int64, index int) (File, error) {
	entry, err := o.Get(ctx, by, id)
	if err != nil {
		return File{}, err
	} else if index < 0 || index >= len(entry.Files) {
		return File{}, fault.NoSuch("file")
	}
	file, err := findFile(ctx, o.db, entry.Files[index].Handle)
	file.Name = entry.Files[index].Name // This one is masked.
	return file, postgres.IfNoRows(err, fault.New(fault.NotFound, "not_found", "the host has deleted its copy of this file; the chat may still have it"))
}

// AttachmentID names a received file to the agent, by its message and its place in that message.
func AttachmentID(message int64, index int) string { return fmt.Sprintf("%d-%d", message, index) }

// ErrNotCached means that the host has no copy of an attachment.
var ErrNotCached = fault.New(fault.NotFound, "not_cached", "the host has no copy of this attachment")

// CachedAttachment returns the host's copy of a received file, or ErrNotCached. It never downloads one.
func (in *Inbox) CachedAttachment(ctx context.Context, by access.Caller, id int64, index int) (File, error) {
	message, err := Get(ctx, in.db, by, id)
	if err != nil {
		return File{}, err
	} else if index < 0 || index >= len(message.Attachments) {
		return File{}, fault.NoSuch("attachment")
	}
	file, err := findFile(ctx, in.db, AttachmentID(id, index))
	return file, postgres.IfNoRows(err, ErrNotCached)
}

// Attachment returns a file of a received message. The first request calls fetch to download it, and caches it.
func (in *Inbox) Attachment(ctx context.Context, by access.Caller, id int64, index int, fetch func(Message, abi.Attachment) (driver.File, error)) (File, error) {
	message, err := Get(ctx, in.db, by, id)
	if err != nil {
		return File{}, err
	} else if index < 0 || index >= len(message.Attachments) {
		return File{}, fault.NoSuch("attachment")
	}
	fileID := AttachmentID(id, index)
	if file, err := findFile(ctx, in.db, fileID); !errors.Is(err, sql.ErrNoRows) {
		return file, err
	}
	release, err := in.fetches.start(ctx, message.ConnectionKey)
	if err != nil {
		return File{}, err
	}
	defer release()
	// Another request may have fetched it during the wait.
	if file, err := findFile(ctx, in.db, fileID); !errors.Is(err, sql.ErrNoRows) {
		return file, err
	}
	fetched, err := fetch(message, message.Attachments[index])
	if err != nil {
		return File{}, err
	}
	if err := in.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// A message that was erased during the download must not leave its file behind.
		if err := tx.GetContext(ctx, &id, `SELECT id FROM inbox WHERE id = $1 FOR KEY SHARE`, id); err != nil {
			return postgres.IfNoRows(err, fault.NoSuch("attachment"))
		}
		_, err := storeFile(ctx, tx, newFile(in.db, fileID, fetched.Name, fetched.MediaType), bytes.NewReader(fetched.Data))
		return err
	}); err != nil {
		return File{}, err
	}
	return findFile(ctx, in.db, fileID)
}
