package agent

import (
	"context"
	"errors"
	"slices"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// turn is a started run, with its connection and routes as they were when it started.
type turn struct {
	*session.Run
	token string
	// connection is nil in a web root.
	connection *catalog.Connection
	systems    business.Systems
	notes      workspace.Notes
	// notesProblem is why the notes could not be read.
	notesProblem error

	// models holds the model that answers, and then its fallbacks.
	models []namedClient
	// sinceSend is 1 after a step that sent something to the chat, and grows with each later step. It is 0 before any such step.
	// Only a turn that has sent something may end with no answer.
	sinceSend int
	// notices tell operators what the turn had to do without.
	notices []string
}

// ErrNoRun means that no run is due.
var ErrNoRun = errors.New("no run is due")

// startNextRun starts the next run that is due and within the share, or returns ErrNoRun. It passes over the runs that
// cannot start. replica is empty for an external engine; otherwise the caller releases the run's place.
func (a *Agent) startNextRun(ctx context.Context, replica string, share session.Share) (t *turn, err error) {
	for started := false; !started && err == nil; {
		t = &turn{}
		err = a.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
			if t.Run, err = a.config.Sessions.NextRun(ctx, tx, share); err != nil {
				return err
			}
			share.After = t.ConnectionKey
			a.places.picked(t.ConnectionKey)
			if t.Damaged {
				return a.giveUp(ctx, tx, t.Run, failure(failureNotice, t.Error))
			}
			failed, err := attempt(ctx, tx, func() (err error) {
				started, err = a.start(ctx, tx, t, replica)
				return err
			})
			if failed != nil && err == nil {
				started = false
				a.config.Log.Error("a run cannot start", "run", t.ID, "connection", t.ConnectionName, "error", failed)
				return a.giveUp(ctx, tx, t.Run, failure(failureNotice, causeFor(failed)))
			}
			if started && replica != "" {
				a.places.take(t.Run)
			}
			return err
		})
		if err != nil && started {
			// If the commit went through after all, endAbandoned finds the run.
			a.places.release(t.ID)
		}
	}
	if err != nil {
		return nil, postgres.IfNoRows(err, ErrNoRun)
	}
	return t, nil
}

// causeFor returns what operators are shown of an error.
func causeFor(err error) string {
	if fault.Code(err) != "" {
		return err.Error()
	}
	return "the host failed; its log has the cause"
}

// start begins a locked run, unless it must be skipped, parked or held.
func (a *Agent) start(ctx context.Context, tx *sqlx.Tx, t *turn, replica string) (started bool, err error) {
	chat, err := session.GetChat(ctx, tx, t.ChatID)
	if err != nil {
		return false, err
	} else if chat.Paused && t.OnPlatform() && t.Origin == session.Background && !t.Aside() {
		return false, session.Park(ctx, tx, t.Run)
	}
	if skipReason, err := a.setPolicy(ctx, tx, t, chat); err != nil {
		return false, err
	} else if skipReason != "" {
		return false, a.config.Sessions.Skip(ctx, tx, t.Run, skipReason)
	}
	// A conversation is never answered without its instructions. An operator can still ask the agent about the problem.
	if t.notes, t.notesProblem = a.config.Folders.Notes(ctx, tx, t.Owner, t.Policy.Workdir); t.notesProblem != nil && t.OnPlatform() && !t.Aside() {
		return false, a.hold(ctx, tx, t.Run, t.notesProblem)
	}
	return true, a.begin(ctx, tx, t, replica)
}

func (a *Agent) hold(ctx context.Context, tx *sqlx.Tx, run *session.Run, cause error) error {
	reason := "the conversation's instructions cannot be read: " + cause.Error()
	if fault.Code(cause) == "" {
		reason = "the conversation's workspace cannot be read; the host's log has the cause"
	}
	if reason != run.Held {
		a.config.Log.Warn("a turn is held until its conversation's instructions can be read", "connection", run.Connection, "chat", run.ChatID, "error", cause)
	}
	return session.Hold(ctx, tx, run, reason)
}

// setPolicy sets the run's person, rank, modes and routes. If the run must not start, it returns the reason.
func (a *Agent) setPolicy(ctx context.Context, tx *sqlx.Tx, t *turn, chat session.Chat) (skipReason string, err error) {
	if t.OnPlatform() {
		if t.connection, err = t.Channel(ctx, tx); fault.Code(err) != "" {
			return err.Error(), nil
		} else if err != nil {
			return "", err
		}
		if t.Origin != session.Web && !t.connection.Agent {
			return "the agent was switched off for this connection", nil
		} else if t.Origin == session.Channel && chat.Paused {
			return "the agent was paused in this conversation", nil
		}
	}
	if t.Policy.Rank, err = a.config.Sessions.RunRank(ctx, tx, t.Run); err != nil || t.Policy.Rank == session.Stranger {
		return "its author no longer has access", err
	}
	t.Person = t.Author.PersonOn(t.connection)
	t.systems, err = a.config.Business.SystemsOfRun(ctx, tx, t.Run)
	t.Policy.Modes, t.Policy.Business = chat.Modes, len(t.systems.Routes) > 0
	return "", err
}

// begin marks the run as running, adds its input to the transcript, and shows the chat that the bot is typing.
func (a *Agent) begin(ctx context.Context, tx *sqlx.Tx, t *turn, replica string) (err error) {
	if t.token, err = session.Begin(ctx, tx, t.Run, replica); err != nil {
		return err
	}
	// The outbox is locked before the session, as in every other transaction.
	if err := a.showTyping(ctx, tx, t); err != nil {
		return err
	}
	return a.config.Sessions.AppendInput(ctx, tx, t.Run)
}

func (a *Agent) showTyping(ctx context.Context, tx *sqlx.Tx, t *turn) error {
	if t.Origin != session.Channel || !t.connection.AutoReply {
		return nil
	}
	version, err := a.config.Registry.For(ctx, tx, t.connection.Plugin, t.connection.Trial)
	if err == nil && version.Manifest.Channel != nil && slices.Contains(version.Manifest.Channel.Actions, abi.ActionTyping) {
		_, err = a.config.Sessions.Send(ctx, tx, t.Run, messages.SendRequest{Author: session.ByAgent, Action: abi.ActionTyping})
	}
	if fault.Code(err) != "" {
		return nil
	}
	return err
}
