package agent

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// textTopic carries a model's words to whichever replica a browser watches from. They are sealed, as in a transcript.
const textTopic = "text"

const (
	textPace = 60 * time.Millisecond
	// maxPiece fits in a notice even if JSON escapes every byte.
	maxPiece = 900
)

// Text is a piece of an answer that is still being written. The entry that follows replaces all of them.
type Text struct {
	SessionID string `json:"session_id"`
	RunID     string `json:"run_id"`
	Text      string `json:"text"`
	// Restart voids the pieces before this one.
	Restart bool `json:"restart,omitempty"`
}

// textStream gathers a model's words, and passes them on a few times a second.
type textStream struct {
	model.Stream
	stop func()

	mu      sync.Mutex
	waiting Text
}

func (a *Agent) streamText(ctx context.Context, run *session.Run) *textStream {
	s := &textStream{waiting: Text{SessionID: run.SessionID, RunID: run.ID}}
	s.Text = func(delta string) { s.change(func(t *Text) { t.Text += delta }) }
	s.Restart = func() { s.change(func(t *Text) { t.Text, t.Restart = "", true }) }
	stopped := make(chan struct{})
	var passing sync.WaitGroup
	passing.Go(func() {
		for tick := time.Tick(textPace); ; {
			select {
			case <-stopped:
				return
			case <-tick:
			}
			if piece := s.take(); piece.Text != "" || piece.Restart {
				encoded, _ := json.Marshal(piece) // Strings always encode.
				// A lost piece only makes the answer appear later.
				_ = postgres.Notify(ctx, a.config.DB, textTopic, base64.StdEncoding.EncodeToString(a.config.Vault.Seal(encoded, textTopic)))
			}
		}
	})
	s.stop = func() {
		close(stopped)
		passing.Wait()
	}
	return s
}

func (s *textStream) change(change func(*Text)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.waiting)
}

func (s *textStream) take() (piece Text) {
	s.change(func(t *Text) {
		end := min(len(t.Text), maxPiece)
		for end > 0 && end < len(t.Text) && !utf8.RuneStart(t.Text[end]) {
			end--
		}
		piece = *t
		piece.Text, t.Text, t.Restart = t.Text[:end], t.Text[end:], false
	})
	return piece
}

func (a *Agent) readText(payload string) (piece Text, err error) {
	sealed, err := base64.StdEncoding.DecodeString(payload)
	if err != nil {
		return piece, err
	}
	encoded, err := a.config.Vault.Unseal(sealed, textTopic)
	if err != nil {
		return piece, err
	}
	err = json.Unmarshal(encoded, &piece)
	return piece, err
}
