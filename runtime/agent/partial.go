package agent

import (
	"context"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

const (
	// A chat sees an answer early only once the model has been writing for partialDelay, and has minPartial bytes.
	partialDelay = 1500 * time.Millisecond
	minPartial   = 200
	// partialInterval is how often the outbox is given the latest text. It decides when to show it.
	partialInterval = 500 * time.Millisecond
)

// partialWriter passes the text of one request to the model on to the outbox, as a partial answer.
type partialWriter struct {
	agent *Agent
	run   *session.Run
	// stop ends the writing. Unless the text is the run's answer, it also has it removed from the chat.
	stop func(isAnswer bool)

	mu        sync.Mutex
	text      strings.Builder
	began     time.Time
	restarted bool

	// Only the goroutine that calls flush uses these. started is set while the outbox may have a partial answer of the run's.
	started, refused bool
}

func (a *Agent) writePartial(ctx context.Context, run *session.Run) *partialWriter {
	w := &partialWriter{agent: a, run: run}
	// A write is not cut off, so that it is known whether it committed.
	lasting := context.WithoutCancel(ctx)
	ticking, stopTicking := context.WithCancel(ctx)
	var writer sync.WaitGroup
	writer.Go(func() {
		for postgres.Sleep(ticking, partialInterval) {
			postgres.LogUnexpected(ctx, a.config.Log.Error, "showing an answer as it is written", w.flush(lasting))
		}
	})
	w.stop = func(isAnswer bool) {
		stopTicking()
		writer.Wait()
		if _, restarted := w.take(); restarted || !isAnswer {
			// If this fails, the end of the run does the same.
			postgres.LogUnexpected(ctx, a.config.Log.Error, "removing the start of an answer", w.remove(lasting))
		}
	}
	return w
}

func (w *partialWriter) add(delta string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.text.Len() == 0 {
		w.began = time.Now()
	}
	w.text.WriteString(delta[:min(len(delta), messages.MaxPartial-w.text.Len())])
}

func (w *partialWriter) restart() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text.Reset()
	w.restarted = true
}

// take returns the text so far, or "" if it is too early to show any, and whether an earlier text has been discarded.
func (w *partialWriter) take() (text string, restarted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	restarted, w.restarted = w.restarted, false
	if time.Since(w.began) >= partialDelay {
		text = w.text.String()
	}
	return text, restarted
}

func (w *partialWriter) remove(ctx context.Context) error {
	if !w.started {
		return nil
	}
	err := messages.EndPartial(ctx, w.agent.config.DB, w.run.ID, 0)
	w.started = err != nil
	return err
}

// flush gives the outbox the latest text. Once the chat may not see it, the partial answer is removed and stays so.
func (w *partialWriter) flush(ctx context.Context) error {
	written, restarted := w.take()
	if restarted || w.refused {
		if err := w.remove(ctx); err != nil {
			w.refused = true
			return err
		}
	}
	text := wholeWords(written)
	if w.refused || len(text) < minPartial {
		return nil
	}
	var shown bool
	err := w.agent.config.DB.Tx(ctx, func(tx *sqlx.Tx) (err error) {
		shown, err = w.show(ctx, tx, written, text)
		return err
	})
	if err != nil && fault.Code(err) == "" {
		return err
	} else if w.refused = !shown; w.refused {
		return w.remove(ctx)
	}
	w.started = true
	return nil
}

// show starts or updates the partial answer with the text, and reports whether the chat may see it.
func (w *partialWriter) show(ctx context.Context, tx *sqlx.Tx, written, text string) (bool, error) {
	if err := session.LockRun(ctx, tx, w.run.ID); err != nil {
		return false, err
	}
	connection, err := w.run.Channel(ctx, tx)
	if err != nil || !connection.AutoReply {
		return false, err
	}
	// mayStream cannot see a secret in a picture, or one that was saved since.
	secrets, err := w.agent.config.Catalog.GuardIn(ctx, tx)
	if err != nil || secrets.RedactString(written) != written {
		return false, err
	}
	if w.started {
		return true, messages.UpdatePartial(ctx, tx, w.run.ID, text)
	}
	request, err := answerRequest(ctx, tx, w.run, session.ByAgent, text)
	if err != nil {
		return false, err
	}
	return w.agent.config.Sessions.StartPartial(ctx, tx, w.run, request)
}

// unspaced has the scripts that put no space between words.
var unspaced = []*unicode.RangeTable{unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar, unicode.Tibetan}

// wholeWords leaves out a text's last word, which may be half of an address, or of a secret that cannot be recognised yet.
func wholeWords(text string) string {
	return strings.TrimSpace(strings.TrimRightFunc(text, func(r rune) bool { return !unicode.IsSpace(r) && !unicode.In(r, unspaced...) }))
}
