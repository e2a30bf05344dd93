package messages

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

func (o *Outbox) files() fileStore { return fileStore{o.db, o.catalog.Vault()} }

func (in *Inbox) files() fileStore { return fileStore{in.db, in.catalog.Vault()} }

// ownerOf names a caller as a file's owner. An operator's key keeps their files from a successor with the same name.
func ownerOf(by access.Caller) string { return fmt.Sprintf("%s:%d:%s", by.Kind, by.Key, by.Name) }

// AddFile stores a file, so that a message of the caller's can carry it.
func (o *Outbox) AddFile(ctx context.Context, by access.Caller, name, mediaType string, content io.Reader) (file File, err error) {
	const maxName = 255
	if name = strings.TrimSpace(name); name == "" || max(len(name), len(mediaType)) > maxName {
		return File{}, fault.Request("name", `add "?name=" with a file name of up to %d bytes`, maxName)
	}
	id, from := rand.Text(), uploaded
	if by.Via.Agent {
		from = fromAgent
	}
	// A transaction would hold a connection for as long as the sender takes. Nobody learns the id before the file is whole.
	if err = o.files().add(ctx, File{ID: id, Name: name, MediaType: mediaType}, from, ownerOf(by), content); err == nil {
		file, err = o.files().find(ctx, id)
	}
	if err == nil && file.Size == 0 {
		err = fault.Request("", "the body is empty; send the file's bytes")
	}
	if err != nil {
		// If this fails too, retention removes what was stored.
		_, _ = o.db.ExecContext(ctx, `DELETE FROM files WHERE id = $1`, id)
		return File{}, err
	}
	return file, nil
}

// attachFiles returns the files for a caller's message, and keeps them from being deleted until q's transaction ends.
// A caller may attach what they stored, and what they could download from a sent message. A received file's id can be
// guessed, so nobody may attach one. An older version's upload has no owner, and its id is proof enough.
func attachFiles(ctx context.Context, q sqlx.QueryerContext, by access.Caller, ids []string) ([]abi.File, error) {
	files := []abi.File{}
	for _, id := range ids {
		var file File
		if err := sqlx.GetContext(ctx, q, &file, `
			SELECT `+fileColumns+` FROM files WHERE id = $1 AND `+wholeFileSQL+` AND ($2 OR origin <> 'received' AND (owner IN ('', $3) OR $4 AND EXISTS (
				SELECT FROM outbox WHERE id IN (SELECT message FROM file_references WHERE file = $1) AND `+access.InScopeSQL(entryConnectionSQL, 5)+`)))
			FOR KEY SHARE`,
			postgres.Text(id), by.Kind == access.KindHost, postgres.Text(ownerOf(by)), by.Can(access.MessagesRead), by.Scope.Connections); err != nil {
			return nil, postgres.IfNoRows(err, fault.Request("files", "there is no file %.80q; upload it first", id))
		}
		files = append(files, file.descriptor())
	}
	return files, nil
}

// SentFile returns a file of an entry in the caller's scope.
func (o *Outbox) SentFile(ctx context.Context, by access.Caller, id int64, index int) (File, error) {
	entry, err := o.Get(ctx, by, id)
	if err != nil {
		return File{}, err
	} else if index < 0 || index >= len(entry.Files) {
		return File{}, fault.NoSuch("file")
	}
	file, err := o.files().find(ctx, entry.Files[index].Handle)
	file.Name = entry.Files[index].Name // This one is masked.
	return file, err
}

// AttachmentID names a received file by its message and its place in that message. It is also the id of the host's copy.
func AttachmentID(message int64, index int) string { return fmt.Sprintf("%d-%d", message, index) }

// ParseAttachmentID undoes AttachmentID.
func ParseAttachmentID(id string) (message int64, index int, ok bool) {
	first, second, _ := strings.Cut(id, "-")
	message, messageErr := strconv.ParseInt(first, 10, 64)
	index, indexErr := strconv.Atoi(second)
	return message, index, messageErr == nil && indexErr == nil && index >= 0
}

// ErrNotCached means that the host has no copy of an attachment.
var ErrNotCached = fault.New(fault.NotFound, "not_cached", "the host has no copy of this attachment")

// CachedAttachment returns the host's copy of a received file, or ErrNotCached. It never downloads one.
func (in *Inbox) CachedAttachment(ctx context.Context, by access.Caller, id int64, index int) (File, error) {
	if _, err := in.messageWith(ctx, by, id, index); err != nil {
		return File{}, err
	}
	return in.cached(ctx, id, index)
}

// messageWith returns a message in the caller's scope, if it has an attachment at the index.
func (in *Inbox) messageWith(ctx context.Context, by access.Caller, id int64, index int) (Message, error) {
	message, err := Get(ctx, in.db, by, id)
	if err == nil && (index < 0 || index >= len(message.Attachments)) {
		return Message{}, fault.NoSuch("attachment")
	}
	return message, err
}

func (in *Inbox) cached(ctx context.Context, id int64, index int) (File, error) {
	file, err := in.files().find(ctx, AttachmentID(id, index))
	if errors.Is(err, errFileGone) {
		err = ErrNotCached
	}
	return file, err
}

// Attachment returns a file of a received message. The first request calls fetch to download it, and caches it.
func (in *Inbox) Attachment(ctx context.Context, by access.Caller, id int64, index int, fetch func(Message, abi.Attachment) (driver.File, error)) (File, error) {
	message, err := in.messageWith(ctx, by, id, index)
	if err != nil {
		return File{}, err
	}
	if file, err := in.cached(ctx, id, index); !errors.Is(err, ErrNotCached) {
		return file, err
	}
	release, err := in.fetches.start(ctx, message.ConnectionKey)
	if err != nil {
		return File{}, err
	}
	defer release()
	// Another request may have fetched it during the wait.
	if file, err := in.cached(ctx, id, index); !errors.Is(err, ErrNotCached) {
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
		file := File{ID: AttachmentID(id, index), Name: fetched.Name, MediaType: fetched.MediaType}
		return in.files().in(tx).add(ctx, file, received, fmt.Sprintf("connection:%d", message.ConnectionKey), bytes.NewReader(fetched.Data))
	}); err != nil {
		return File{}, err
	}
	return in.cached(ctx, id, index)
}
