package feed

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/vault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// textTopic carries pieces of text to every replica. A payload is its transaction's id, and the piece, which is sealed as transcripts are.
const textTopic = "text"

// MaxText is the most bytes in one piece of text. That many fit in a notification even if JSON escapes every byte.
const MaxText = 880

// Text is a piece of an answer that is still being written. The finished transcript entry replaces all the pieces.
type Text struct {
	SessionID string `json:"session_id"`
	RunID     string `json:"run_id"`
	Text      string `json:"text"`
	// Restart tells the reader to discard the earlier pieces.
	Restart bool `json:"restart,omitempty"`
}

// piece is a Text as it travels between replicas.
type piece struct {
	Text
	Person session.Person `json:"person"`
	xid    int64
}

// PublishText sends a piece of a person's turn to the streams of those who may follow it. It may be lost.
func PublishText(ctx context.Context, db *postgres.DB, v *vault.Vault, text Text, person session.Person) error {
	encoded, _ := json.Marshal(piece{Text: text, Person: person}) // Strings always encode.
	// Base64 needs no quoting.
	payload := `pg_current_xact_id() || ' ` + base64.StdEncoding.EncodeToString(v.Seal(encoded, textTopic)) + `'`
	_, err := db.ExecContext(ctx, `SELECT `+postgres.NotifyColumnsSQL(`'`+textTopic+`'`, payload))
	return err
}

func (h *Hub) queuePiece(payload string) {
	select {
	case h.pieces <- payload:
		h.wake.Raise()
	default: // The hub is far behind, and the finished entry will bring the text.
	}
}

func (h *Hub) takePieces() (pieces []piece) {
	for range len(h.pieces) {
		// What cannot be opened is a poll's empty payload, or comes from a replica of another version.
		if p, err := h.openPiece(<-h.pieces); err == nil {
			pieces = append(pieces, p)
		}
	}
	return pieces
}

func (h *Hub) openPiece(payload string) (p piece, err error) {
	xid, text, _ := strings.Cut(payload, " ")
	if p.xid, err = strconv.ParseInt(xid, 10, 64); err != nil {
		return p, err
	}
	sealed, err := base64.StdEncoding.DecodeString(text)
	if err != nil {
		return p, err
	}
	encoded, err := h.config.Vault.Unseal(sealed, textTopic)
	if err == nil {
		err = json.Unmarshal(encoded, &p)
	}
	return p, err
}

// lastWrites has the transaction of each run's latest entry or end, for at least one heartbeat. Pieces and events
// come by different ways, and a run's transaction ids give them their order back.
type lastWrites struct{ recent, older map[string]int64 }

func (w *lastWrites) forgetOld() { w.older, w.recent = w.recent, nil }

func (w *lastWrites) note(it *item) {
	if w.recent == nil {
		w.recent = map[string]int64{}
	}
	if entry, isEntry := it.record.(session.Entry); isEntry {
		w.recent[entry.RunID] = max(w.recent[entry.RunID], it.position.XID)
	} else if run, isRun := it.record.(*session.Run); isRun && run.EndedAt != nil {
		w.recent[run.ID] = max(w.recent[run.ID], it.position.XID)
	}
}

// interleave takes the items as load returns them, and puts each piece before the first event that came after it. It
// drops a piece that an entry has replaced already. Unless this is the last page, the pieces after its events are kept.
func (w *lastWrites) interleave(items []*item, pieces []piece, lastPage bool) (ordered []*item, kept []piece) {
	events, texts := items[:len(items)-len(pieces)], items[len(items)-len(pieces):]
	flush := func(due func(piece) bool) {
		texts = slices.DeleteFunc(texts, func(it *item) bool {
			p, _ := it.record.(piece)
			if due(p) && p.xid > max(w.recent[p.RunID], w.older[p.RunID]) {
				ordered = append(ordered, it)
			}
			return due(p)
		})
	}
	for _, it := range events {
		flush(func(p piece) bool { return p.xid < it.position.XID })
		w.note(it)
		ordered = append(ordered, it)
	}
	flush(func(piece) bool { return lastPage })
	for _, it := range texts {
		p, _ := it.record.(piece)
		kept = append(kept, p)
	}
	return ordered, kept
}
