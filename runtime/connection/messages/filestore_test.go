package messages

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// bareOutbox can only store files.
func bareOutbox(t *testing.T) *Outbox {
	db := postgrestest.Open(t)
	return NewOutbox(db, nil, catalog.New(db, testenv.Must(vault.Open(t.Context(), db, t.TempDir(), ""))(t), nil), slog.Default())
}

func randomBytes(size int) []byte {
	data := make([]byte, size)
	rand.Read(data)
	return data
}

func (s fileStore) content(ctx context.Context, id string) ([]byte, error) {
	file, err := s.find(ctx, id)
	if err != nil {
		return nil, err
	}
	return file.Bytes(ctx)
}

func TestAFileThatWasChangedInTheDatabaseIsRefused(t *testing.T) {
	o, data := bareOutbox(t), randomBytes(2*ChunkSize+5)
	add := func() string {
		return testenv.Must(o.AddFile(t.Context(), access.Host, "a", "", bytes.NewReader(data)))(t).ID
	}
	other := add()
	for change, statement := range map[string]string{
		"a flipped bit":  `UPDATE sealed_chunks SET sealed = set_byte(sealed, 30, get_byte(sealed, 30) # 1) WHERE file = $1 AND start > 0`,
		"a moved chunk":  `UPDATE sealed_chunks SET sealed = (SELECT sealed FROM sealed_chunks WHERE file = $1 AND start = 0) WHERE file = $1 AND start = 1 << 20`,
		"a lost chunk":   `DELETE FROM sealed_chunks WHERE file = $1 AND start = 1 << 20`,
		"a shorter size": `UPDATE files SET size = 1 << 20 WHERE id = $1`,
		"another file's key and chunks": `
			WITH chunks AS (UPDATE sealed_chunks c SET sealed = (SELECT sealed FROM sealed_chunks WHERE file = '` + other + `' AND start = c.start) WHERE file = $1)
			UPDATE files SET sealed_key = (SELECT sealed_key FROM files WHERE id = '` + other + `') WHERE id = $1`,
	} {
		id := add()
		o.db.MustExec(statement, id)
		if _, err := o.files().content(t.Context(), id); fault.Code(err) != errFileDamaged.Code || whyUnsendable(err) == "" {
			t.Errorf("%s: got %v", change, err)
		}
	}
	if got, err := o.files().content(t.Context(), other); err != nil || !bytes.Equal(got, data) {
		t.Errorf("the untouched file came back changed: %v", err)
	}
}

func TestPlainFilesAreSealedWhileTheyAreRead(t *testing.T) {
	o, data := bareOutbox(t), randomBytes(2*ChunkSize+5)
	o.db.MustExec(`INSERT INTO files (id, name, media_type, data, size) VALUES
		('in its row', '', '', $1, NULL), ('empty', '', '', '', NULL), ('chunked', '', '', NULL, $2), ('broken', '', '', NULL, 9), ('unfinished', '', '', NULL, NULL)`, data, len(data))
	for start := 0; start < len(data); start += ChunkSize {
		o.db.MustExec(`INSERT INTO file_chunks VALUES ('chunked', $1, $2)`, start, data[start:min(start+ChunkSize, len(data))])
	}
	want, begun := map[string][]byte{"in its row": data, "chunked": data, "empty": {}}, map[string]io.Reader{}
	for id := range want {
		content := testenv.Must(o.files().find(t.Context(), id))(t).Open(t.Context())
		begun[id] = io.MultiReader(bytes.NewReader(testenv.Must(io.ReadAll(io.LimitReader(content, 10)))(t)), content)
	}

	if err := SealPlainFiles(t.Context(), o.db, o.catalog.Vault()); fault.Code(err) != errFileDamaged.Code {
		t.Errorf("the broken file gave %v", err)
	}
	for id, data := range want {
		if !bytes.Equal(testenv.Must(io.ReadAll(begun[id]))(t), data) || !bytes.Equal(testenv.Must(o.files().content(t.Context(), id))(t), data) {
			t.Errorf("%q came back changed", id)
		}
	}
	// These are all that an older binary reads of a file's content.
	var plain int
	testenv.Check(t, o.db.Get(&plain, `SELECT (SELECT count(data) FROM files) + (SELECT count(*) FROM file_chunks)
		+ (SELECT count(*) FROM sealed_chunks WHERE position($1 IN sealed) > 0)`, data[:32]))
	if plain != 0 {
		t.Errorf("%d rows are still plain", plain)
	}
}
