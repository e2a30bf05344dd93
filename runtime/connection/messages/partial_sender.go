package messages

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

const (
	// The wait between the requests for one partial answer grows from the first interval to the last, so that no minute has 20.
	// A platform may allow a group no more than that, which a manifest's rate cannot say.
	firstEditInterval = 1500 * time.Millisecond
	editIntervalStep  = 250 * time.Millisecond
	lastEditInterval  = 5 * time.Second
	// partialPoll is how often a sender looks again while a partial answer waits for something that sends no notice.
	partialPoll = 500 * time.Millisecond

	// unfinishedMark ends a partial answer, so that one which cannot be removed does not pass for the whole.
	unfinishedMark = " …"
	// withdrawnText replaces a message that cannot be deleted.
	withdrawnText = "(This message was withdrawn.)"
)

const (
	// leftOverSQL matches a partial answer p whose messages nothing will use. An entry that an operator retried takes none over.
	leftOverSQL = `(p.writer IS NULL AND NOT EXISTS (SELECT FROM outbox WHERE id = p.entry AND status = 'queued' AND retries = 0))`
	// behindSQL matches one that has new text to show. It waits for its conversation's queue, so that it overtakes nothing.
	behindSQL = `(p.writer IS NOT NULL AND NOT p.settled AND NOT EXISTS (
		SELECT FROM outbox WHERE connection_key = p.connection_key AND queue = p.queue AND status = 'queued' AND action <> 'typing'))`

	// After its writer has stopped, a partial answer waits only if its last request failed.
	partialColumns = `p.id, p.conversation_id, p.queue, p.thread_id, p.reply_to, p.delivery_key, p.text, p.messages, p.requests, p.tries,
		(SELECT id FROM connections WHERE key = p.connection_key) AS connection, p.writer IS NOT NULL AS writing,
		CASE WHEN p.writer IS NULL AND p.tries = 0 THEN 0 ELSE extract(epoch FROM p.due_at - clock_timestamp()) END AS due_in`
)

// partial is a partial answer as its sender sees it.
type partial struct {
	ID             int64                         `db:"id"`
	Connection     string                        `db:"connection"`
	ConversationID string                        `db:"conversation_id"`
	Queue          string                        `db:"queue"`
	ThreadID       string                        `db:"thread_id"`
	ReplyTo        string                        `db:"reply_to"`
	DeliveryKey    string                        `db:"delivery_key"`
	Text           string                        `db:"text"`
	Messages       postgres.JSON[[]shownMessage] `db:"messages"`
	Requests       int                           `db:"requests"`
	Tries          int                           `db:"tries"`
	Writing        bool                          `db:"writing"`
	DueIn          float64                       `db:"due_in"`
}

// shownMessage is a message on the platform that shows one part of a partial answer.
type shownMessage struct {
	Index          int    `json:"index"`
	ConversationID string `json:"conversation_id"`
	// ID is empty if the platform has not given one. With Resend, a send with the same key gives it, and adds no message.
	ID     string `json:"id,omitempty"`
	Resend bool   `json:"resend,omitempty"`
	// Digest is that of the part that it shows, if that is known.
	Digest string `json:"digest,omitempty"`
	// Spoilt is set while a request for it is in flight, and stays so if that is refused or gets no answer. Such a message is only
	// ever removed, since a request that is still on its way could undo a later edit.
	Spoilt bool `json:"spoilt,omitempty"`
}

func (p *partial) dueIn() time.Duration { return time.Duration(p.DueIn * float64(time.Second)) }

func (p *partial) spoilt() bool {
	return slices.ContainsFunc(p.Messages.V, func(m shownMessage) bool { return m.Spoilt })
}

func digestOf(part abi.Part) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q%q", part.Text, part.Data)))
}

// showPartials makes the requests for a destination's partial answers until ctx ends. It makes one at a time, the longest due
// first, so many answers at once only grow more slowly.
func (s *sender) showPartials(ctx, inFlight context.Context) {
	changed := postgres.NewSignal()
	defer s.db.Subscribe(partialTopic(s.Key), func(payload string) {
		if payload != "" {
			changed.Raise()
		}
	})()
	for s.Transport.WaitRunning(ctx) == nil && ctx.Err() == nil {
		var next struct {
			partial
			Ready bool `db:"ready"`
		}
		err := s.db.GetContext(ctx, &next, `
			SELECT `+partialColumns+`, `+leftOverSQL+` OR `+behindSQL+` AS ready
			FROM partial_answers p WHERE connection_key = $1 ORDER BY ready DESC, due_in LIMIT 1`, s.Key)
		switch {
		case errors.Is(err, sql.ErrNoRows):
			changed.Wait(ctx)
			continue
		case err != nil:
		case !next.Ready:
			changed.WaitAtMost(ctx, partialPoll)
		case next.DueIn > 0:
			changed.WaitAtMost(ctx, min(next.dueIn(), partialPoll))
		default:
			var pause time.Duration
			pause, err = s.advancePartial(ctx, inFlight, &next.partial)
			// A platform's limit may be the whole account's, and what is left of it is for whole messages.
			postgres.Sleep(ctx, min(pause, time.Minute))
		}
		// No row means that the partial answer has changed hands since it was read.
		if err != nil && !errors.Is(err, sql.ErrNoRows) {
			if !errors.Is(err, driver.ErrFenced) {
				postgres.LogUnexpected(ctx, s.log.Error, "showing an answer as it is written", err)
			}
			postgres.Sleep(ctx, time.Second)
		}
	}
}

// advancePartial makes a partial answer's next request, and returns how long the platform asked to be left alone.
func (s *sender) advancePartial(ctx, inFlight context.Context, p *partial) (pause time.Duration, err error) {
	if err := s.partialRequest.Acquire(ctx, 1); err != nil {
		return 0, err
	}
	defer s.partialRequest.Release(1)
	if p.Writing {
		return s.growPartial(inFlight, p)
	}
	return s.removePartial(ctx, inFlight, p)
}

// growPartial sends or edits the first message that does not show its part of the latest text.
func (s *sender) growPartial(ctx context.Context, p *partial) (pause time.Duration, err error) {
	// A send that a crash cut off is spoilt too, but can be repeated.
	if slices.ContainsFunc(p.Messages.V, func(m shownMessage) bool { return m.Spoilt && !m.Resend }) {
		return 0, s.savePartial(ctx, p, partialProgress{whileWriting: true, settled: true})
	}
	// It takes only what the rate limits have to spare, and so never waits in line with a whole message.
	if s.totalLimiter.Tokens() < 1 && s.rate.Total > 0 || !s.conversationLimiter(p.Queue).Allow() || !s.totalLimiter.Allow() {
		return 0, s.savePartial(ctx, p, partialProgress{whileWriting: true, wait: partialPoll})
	}
	text := p.Text + unfinishedMark
	parts, result := s.Transport.Render(ctx, abi.Outgoing{ConversationID: p.ConversationID, ThreadID: p.ThreadID, ReplyTo: p.ReplyTo, Text: text})
	index := 0
	for index < min(len(parts), len(p.Messages.V)) && p.Messages.V[index].Digest == digestOf(parts[index]) {
		index++
	}
	if index == len(parts) || !s.canEdit(parts) {
		return 0, s.savePartial(ctx, p, partialProgress{whileWriting: true, settled: true, wait: firstEditInterval, moves: result.Moves})
	}

	if index == len(p.Messages.V) {
		p.Messages.V = append(p.Messages.V, shownMessage{Index: index, ConversationID: p.ConversationID})
	}
	m, before := &p.Messages.V[index], p.Messages.V[index]
	m.Spoilt, m.Resend = true, m.ID == "" && s.Transport.Channel().RepeatSafe
	p.Requests++
	if err := s.savePartial(ctx, p, partialProgress{whileWriting: true, moves: result.Moves}); err != nil {
		return 0, err
	}
	if m.ID == "" {
		result = s.sendPartial(ctx, p, m, parts[index], len(parts))
	} else {
		result = s.edit(ctx, p, *m, fmt.Sprintf("%s-edit-%d", p.DeliveryKey, p.Requests), text, parts[index])
	}

	progress := partialProgress{moves: result.Moves, wait: min(firstEditInterval+time.Duration(p.Requests-1)*editIntervalStep, lastEditInterval)}
	switch retry := result.Outcome == driver.Retry; {
	case result.Outcome == driver.Sent:
		p.Tries, m.Spoilt, m.Resend, m.Digest = 0, m.ID == "", false, digestOf(parts[index])
		if before.Resend {
			m.Digest = "" // The platform may have kept the text of an earlier attempt.
		}
		progress.settled = index == len(parts)-1 && !before.Resend
		return 0, s.savePartial(ctx, p, progress)
	case retry && !result.MayHaveArrived && (result.RetryAfter > 0 || !result.Answered):
		// It certainly had no effect.
		if *m = before; m.ID == "" && !m.Resend {
			p.Messages.V = p.Messages.V[:index]
		}
	case retry && m.ID == "":
		m.Resend = true
	default:
		m.Resend = false
	}
	p.Tries++
	progress.wait = max(driver.Backoff(p.Tries), result.RetryAfter)
	return result.RetryAfter, s.savePartial(ctx, p, progress)
}

// removePartial removes the last message of a partial answer that is left over, and forgets one that has none.
func (s *sender) removePartial(ctx, inFlight context.Context, p *partial) (pause time.Duration, err error) {
	if len(p.Messages.V) == 0 {
		_, err := s.db.ExecContext(ctx, `DELETE FROM partial_answers WHERE id = $1 AND json_array_length(messages) = 0`, p.ID)
		return 0, err
	}
	if err := errors.Join(s.conversationLimiter(p.Queue).Wait(ctx), s.totalLimiter.Wait(ctx), s.savePartial(ctx, p, partialProgress{})); err != nil {
		return 0, err
	}
	last := len(p.Messages.V) - 1
	m, removed := &p.Messages.V[last], false
	var result driver.Result
	switch {
	case m.ID != "":
		result = s.withdraw(ctx, inFlight, p, *m)
		removed = result.Outcome == driver.Sent
	case m.Resend:
		var parts []abi.Part
		if parts, result = s.Transport.Render(inFlight, abi.Outgoing{ConversationID: m.ConversationID, ThreadID: p.ThreadID, Text: withdrawnText}); len(parts) > 0 {
			result = s.sendPartial(inFlight, p, m, parts[0], m.Index+1)
		}
		m.Resend = result.Outcome == driver.Retry
	default:
		result = driver.Result{Outcome: driver.Failed, Reason: "the platform gave no id for it, if it arrived"}
	}
	progress := partialProgress{moves: result.Moves}
	if p.Tries++; result.Outcome == driver.Sent {
		p.Tries = 0
	} else if result.Outcome != driver.Failed && p.Tries < maxTries {
		progress.wait = max(driver.Backoff(p.Tries), result.RetryAfter)
	} else {
		s.log.Warn("the start of an answer could not be removed from its chat", "connection", p.Connection, "error", result.Reason)
		p.Tries, removed = 0, true
	}
	if removed {
		p.Messages.V = p.Messages.V[:last]
	}
	return result.RetryAfter, s.savePartial(inFlight, p, progress)
}

// withdraw deletes a message. Where that is not possible, it replaces the message's text. Either is safe to repeat.
func (s *sender) withdraw(ctx, inFlight context.Context, p *partial, m shownMessage) driver.Result {
	action := abi.Action{
		Key: fmt.Sprintf("%s-%d-delete", p.DeliveryKey, m.Index), Name: abi.ActionDelete, ConversationID: m.ConversationID, ThreadID: p.ThreadID, MessageID: m.ID,
	}
	if slices.Contains(s.Transport.Channel().Actions, abi.ActionDelete) {
		if result := s.Transport.Act(inFlight, action); result.Outcome != driver.Failed {
			return result
		} else if errors.Join(s.conversationLimiter(p.Queue).Wait(ctx), s.totalLimiter.Wait(ctx)) != nil {
			return driver.Result{Outcome: driver.Retry}
		}
	}
	action.Key, action.Name, action.Text = fmt.Sprintf("%s-%d-withdraw", p.DeliveryKey, m.Index), abi.ActionEdit, withdrawnText
	return s.Transport.Act(inFlight, action)
}

// sendPartial sends a part as the message m, and notes its id and where it went.
func (s *sender) sendPartial(ctx context.Context, p *partial, m *shownMessage, part abi.Part, count int) driver.Result {
	result := s.Transport.Send(ctx, abi.Delivery{
		Key: fmt.Sprintf("%s-%d", p.DeliveryKey, m.Index), ConversationID: m.ConversationID, ThreadID: p.ThreadID, ReplyTo: p.ReplyTo,
		Index: m.Index, Count: count, Part: part,
	}, nil)
	if result.Outcome == driver.Sent {
		m.ID = postgres.Text(result.MessageID)
	}
	for _, move := range result.Moves {
		if move.From == m.ConversationID {
			m.ConversationID = postgres.Text(move.To)
		}
	}
	return result
}

// canEdit reports whether edits can show the parts of a text. An edit with Markdown holds one message's worth.
func (s *sender) canEdit(parts []abi.Part) bool {
	channel := s.Transport.Channel()
	return slices.Contains(channel.Actions, abi.ActionEdit) && (channel.EditParts || len(parts) == 1)
}

// edit makes a message show one part of a text.
func (s *sender) edit(ctx context.Context, p *partial, m shownMessage, key, text string, part abi.Part) driver.Result {
	action := abi.Action{Key: key, Name: abi.ActionEdit, ConversationID: m.ConversationID, ThreadID: p.ThreadID, MessageID: m.ID, Text: text}
	if s.Transport.Channel().EditParts {
		action.Text, action.Part = "", &part
	}
	return s.Transport.Act(ctx, action)
}

// partialProgress is what savePartial stores beside the partial answer's own fields.
type partialProgress struct {
	// whileWriting refuses the save if the writer has stopped since the row was read. An entry may own its messages by then.
	whileWriting bool
	// settled is set if no more of the text that was read can be shown.
	settled bool
	wait    time.Duration
	moves   []abi.Move
}

// savePartial stores a partial answer if this sender still has the right to. It returns sql.ErrNoRows if the next request must not be made.
func (s *sender) savePartial(ctx context.Context, p *partial, progress partialProgress) error {
	return s.txUntilAvailable(ctx, p.Connection, func(tx *sqlx.Tx) error {
		if err := s.Fence(ctx, tx); err != nil {
			return err
		} else if err := recordMoves(ctx, tx, s.Key, progress.moves); err != nil {
			return err
		}
		return tx.GetContext(ctx, &p.ID, `
			UPDATE partial_answers SET messages = $2, requests = $3, tries = $4, settled = $5 AND text = $6, due_at = clock_timestamp() + $7 * interval '1 second'
			WHERE id = $1 AND (writer IS NOT NULL OR NOT $8) RETURNING id`,
			p.ID, p.Messages, p.Requests, p.Tries, progress.settled, p.Text, progress.wait.Seconds(), progress.whileWriting)
	})
}
