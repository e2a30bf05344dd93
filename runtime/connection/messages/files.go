package messages

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// MaxFile is the most bytes in a file, whether sent or received.
const MaxFile = driver.MaxFile

// File is an uploaded file, or the cached copy of a received attachment.
type File struct {
	ID        string `db:"id" json:"id"`
	Name      string `db:"name" json:"name"`
	MediaType string `db:"media_type" json:"media_type"`
	Size      int64  `db:"size" json:"size"`
	Data      []byte `db:"data" json:"-"`
}

func (f File) descriptor() abi.File {
	return abi.File{Handle: f.ID, Name: f.Name, MediaType: f.MediaType, Size: f.Size}
}

const fileColumns = `id, name, media_type, octet_length(data) AS size`

func readFile(ctx context.Context, q sqlx.QueryerContext, id string) (file File, err error) {
	err = sqlx.GetContext(ctx, q, &file, `SELECT `+fileColumns+`, data FROM files WHERE id = $1`, id)
	return file, err
}

func storeFile(ctx context.Context, db *postgres.DB, file File) (File, error) {
	file.Name, file.Size = postgres.Text(cmp.Or(file.Name, "file")), int64(len(file.Data))
	file.MediaType = postgres.Text(cmp.Or(file.MediaType, "application/octet-stream"))
	_, err := db.ExecContext(ctx, `INSERT INTO files (id, name, media_type, data) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`,
		file.ID, file.Name, file.MediaType, append([]byte{}, file.Data...))
	return file, err
}

// AddFile stores a file, so that a message can carry it.
func (o *Outbox) AddFile(ctx context.Context, name, mediaType string, data []byte) (File, error) {
	const maxName = 255
	if len(data) == 0 {
		return File{}, fault.Request("", "the body is empty; send the file's bytes")
	}
	if name = strings.TrimSpace(name); name == "" || max(len(name), len(mediaType)) > maxName {
		return File{}, fault.Request("name", `add "?name=" with a file name of up to %d bytes`, maxName)
	}
	return storeFile(ctx, o.db, File{ID: rand.Text(), Name: name, MediaType: mediaType, Data: data})
}

// Attachment returns a file of a received message. The first request calls fetch to download it, and caches it.
func (in *Inbox) Attachment(ctx context.Context, by access.Caller, id int64, index int, fetch func(Message, abi.Attachment) (driver.File, error)) (File, error) {
	message, err := Get(ctx, in.db, by, id)
	if err != nil {
		return File{}, err
	} else if index < 0 || index >= len(message.Attachments) {
		return File{}, fault.NoSuch("attachment")
	}
	fileID := fmt.Sprintf("%d-%d", id, index)
	if file, err := readFile(ctx, in.db, fileID); !errors.Is(err, sql.ErrNoRows) {
		return file, err
	}
	fetched, err := fetch(message, message.Attachments[index])
	if err != nil {
		return File{}, err
	}
	return storeFile(ctx, in.db, File{ID: fileID, Name: fetched.Name, MediaType: fetched.MediaType, Data: fetched.Data})
}
