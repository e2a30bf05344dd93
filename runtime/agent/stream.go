package agent

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/bulkhead-host/bulkhead/runtime/agent/feed"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const textInterval = 60 * time.Millisecond

// mayStream reports whether a run's text can be shown while it is written. A secret cannot be masked piece by piece,
// so in a conversation, where others watch, a model that has been shown one is not streamed.
func (a *Agent) mayStream(ctx context.Context, run *session.Run, request model.Request) (bool, error) {
	if !run.OnPlatform() {
		return true, nil
	}
	secrets, err := a.config.Catalog.Guard(ctx)
	if err != nil {
		return false, err
	}
	hasSecret := func(text string) bool { return secrets.RedactString(text) != text }
	return !hasSecret(request.System) && !slices.ContainsFunc(request.Messages, func(m model.Message) bool { return hasSecret(m.Text) }), nil
}

// ask makes one request to the model, and shows its retries meanwhile. With streams it also shows its text, to operators and
// where it can to the run's chat. If it fails, the reply has the text so far.
func (a *Agent) ask(ctx context.Context, t *turn, client *model.Client, request model.Request, streams bool) (reply model.Reply, err error) {
	text, retried := a.streamText(ctx, t.Run, streams), false
	defer text.stop()
	show := func(progress string) {
		postgres.LogUnexpected(ctx, a.config.Log.Error, "showing a run's progress", a.config.Sessions.SetProgress(ctx, t.Run, progress))
	}
	stream := text.Stream
	stream.Retry = func(attempt int, cause string) {
		retried = true
		show(fmt.Sprintf("%s Trying again: attempt %d.", cause, attempt))
	}
	if streams && t.OnPlatform() && !t.Aside() && t.connection.AutoReply {
		partial := a.writePartial(ctx, t.Run)
		defer func() { partial.stop(err == nil && reply.Stop != model.StopTools) }()
		stream.Text = func(delta string) {
			text.add(delta)
			partial.add(delta)
		}
		stream.Restart = func() {
			text.discard()
			partial.restart()
		}
	}
	reply, err = client.Complete(ctx, request, stream)
	if retried && err == nil {
		show("")
	}
	return reply, err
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
				piece := feed.Text{SessionID: run.SessionID, RunID: run.ID, Text: text, Restart: restart}
				_ = feed.PublishText(ctx, a.config.DB, a.config.Vault, piece, run.Person) // A lost piece only makes the answer appear later.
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
	end := min(len(unsent), feed.MaxText)
	for end > 0 && end < len(unsent) && !utf8.RuneStart(unsent[end]) {
		end--
	}
	restart, s.restart = s.restart, false
	return string(s.unsent.Next(end)), restart
}
