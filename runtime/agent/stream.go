package agent

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// textTopic carries a model's partial answer to the feeds on every replica. Payloads are sealed, as transcripts are.
const textTopic = "text"

const (
	textInterval = 60 * time.Millisecond
	// maxPiece is the most bytes of text in one notice. That many fit even if JSON escapes every byte.
	maxPiece = 880
)

// Text is a piece of an answer that is still being written. The finished transcript entry replaces all the pieces.
type Text struct {
	SessionID string `json:"session_id"`
	RunID     string `json:"run_id"`
	Text      string `json:"text"`
	// Restart tells the reader to discard the earlier pieces.
	Restart bool `json:"restart,omitempty"`
}

// publishedText is a piece as it travels between replicas.
type publishedText struct {
	Text
	Person session.Person `json:"person"`
}

// mayStream reports whether a run's text can be shown while it is written. A secret cannot be masked piece by piece,
// so in a conversation, which other operators can watch, a model that has been shown one is not streamed.
func (a *Agent) mayStream(ctx context.Context, run *session.Run, request model.Request) (bool, error) {
	if !run.OnPlatform() {
		return true, nil
	}
	secrets, err := a.config.Catalog.Guard(ctx)
	return err == nil && !slices.ContainsFunc(request.Messages, func(m model.Message) bool { return secrets.RedactString(m.Text) != m.Text }), err
}

// textStream buffers a model's output, and publishes a piece of it every textInterval.
type textStream struct {
	model.Stream
	stop func()

	mu      sync.Mutex
	unsent  bytes.Buffer
	restart bool
}

func (a *Agent) streamText(ctx context.Context, run *session.Run, enabled bool) *textStream {
	if !enabled {
		return &textStream{stop: func() {}}
	}
	s := &textStream{}
	s.Text, s.Restart = s.add, s.discard
	publishing, stopPublishing := context.WithCancel(ctx)
	var publisher sync.WaitGroup
	publisher.Go(func() {
		for postgres.Sleep(publishing, textInterval) {
			if text, restart := s.nextPiece(); text != "" || restart {
				encoded, _ := json.Marshal(publishedText{Text{run.SessionID, run.ID, text, restart}, run.Person}) // Strings always encode.
				// A lost piece only makes the answer appear later.
				_ = postgres.Notify(ctx, a.config.DB, textTopic, base64.StdEncoding.EncodeToString(a.config.Vault.Seal(encoded, textTopic)))
			}
		}
	})
	s.stop = func() {
		stopPublishing()
		publisher.Wait()
	}
	return s
}

func (s *textStream) add(delta string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsent.WriteString(delta)
}

func (s *textStream) discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unsent.Reset()
	s.restart = true
}

func (s *textStream) nextPiece() (text string, restart bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	unsent := s.unsent.Bytes()
	end := min(len(unsent), maxPiece)
	for end > 0 && end < len(unsent) && !utf8.RuneStart(unsent[end]) {
		end--
	}
	restart, s.restart = s.restart, false
	return string(s.unsent.Next(end)), restart
}

func (a *Agent) readText(payload string) (piece publishedText, err error) {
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
