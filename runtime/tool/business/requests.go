package business

import (
	"context"
	"database/sql"
	"encoding/json"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// encodeRequests returns the columns requests and paths. The paths hold the call's arguments, so they are sealed apart.
func (h *Hub) encodeRequests(entry *journalEntry, sent []driver.SentRequest) (requests string, paths []byte) {
	public, private := make([]driver.SentRequest, len(sent)), make([]string, len(sent))
	for i, request := range sent {
		private[i], request.Path, request.Declared = request.Path, "", postgres.Text(request.Declared)
		public[i] = request
	}
	// Both hold only text, numbers and switches.
	encoded, _ := json.Marshal(public)
	plain, _ := json.Marshal(private)
	return string(encoded), h.seal(entry, plain)
}

// recorder journals each request of a running call before it leaves, so that an operator learns of it even if the
// host is killed. It fails once the call has been given up or settled elsewhere, which stops any further request.
func (h *Hub) recorder(entry *journalEntry) driver.Recorder {
	return func(ctx context.Context, sent []driver.SentRequest) error {
		requests, paths := h.encodeRequests(entry, sent)
		changed, err := postgres.Changed(h.config.DB.ExecContext(ctx, `
			UPDATE invocations SET requests = $2, paths = CASE WHEN NOT erased THEN $3::bytea END WHERE seq = $1 AND state = 'running'`, entry.Seq, requests, paths))
		if err == nil && !changed {
			return sql.ErrNoRows
		}
		postgres.LogUnexpected(ctx, h.config.Log.Error, "recording a call's request", err)
		return err
	}
}

// requestsOf returns a call's requests. They have their paths only if the caller may see the call's data.
func (h *Hub) requestsOf(row callRow, withPaths bool, secrets *guard.Guard) []driver.SentRequest {
	requests := slices.Clone(row.StoredRequests.V)
	var paths []string
	if withPaths {
		plain, _ := h.unseal(row.Owner, row.ID, row.SealedPaths)
		_ = json.Unmarshal(plain, &paths) // They may be erased or damaged, and the requests are then listed without them.
	}
	for i := range min(len(paths), len(requests)) {
		requests[i].Path = secrets.RedactString(paths[i])
	}
	return requests
}
