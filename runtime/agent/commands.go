package agent

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// listedSessions is how many sessions /sessions shows.
const listedSessions = 10

// hostCommand returns the handler for a chat command or an approval decision, or nil if the message is for the engine.
// The handler returns the text to reply with.
func hostCommand(m messages.Message) func(*incoming, context.Context) (string, error) {
	if m.Approval != nil {
		return (*incoming).decide
	} else if m.Command == nil {
		return nil
	}
	return map[string]func(*incoming, context.Context) (string, error){
		"new": (*incoming).newSession, "sessions": (*incoming).listSessions, "session": (*incoming).selectSession, "stop": (*incoming).stop, "link": (*incoming).link,
	}[m.Command.Name]
}

func (in *incoming) decide(ctx context.Context) (string, error) {
	answer := *in.m.Approval
	err := in.config.Gate.DecideInChat(ctx, in.tx, in.chat, session.SenderAuthor(in.m), answer)
	switch {
	case fault.Code(err) != "":
		return "That decided nothing: " + err.Error() + ".", nil
	case answer.Allow:
		return "Approved.", err
	}
	return "Denied.", err
}

func (in *incoming) newSession(ctx context.Context) (string, error) {
	if err := in.completeSession(ctx); err != nil {
		return "", err
	}
	id, err := session.Start(ctx, in.tx, in.chat.ChatID, in.thread)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("Started the new session `%s`.", id), session.FollowFrom(ctx, in.tx, id, in.m.ID, in.wholeThread())
}

// completeSession gives the thread's session all that came before this command, which takes the thread away from it.
func (in *incoming) completeSession(ctx context.Context) error {
	current, err := session.Current(ctx, in.tx, in.chat.ChatID, in.thread)
	if err != nil {
		return err
	}
	return in.config.Sessions.CatchUp(ctx, in.tx, current, in.m.ID)
}

func (in *incoming) listSessions(ctx context.Context) (string, error) {
	current, err := session.Current(ctx, in.tx, in.chat.ChatID, in.thread)
	if err != nil {
		return "", err
	}
	list, err := in.config.Sessions.Recent(ctx, in.tx, in.chat.ChatID, listedSessions)
	if len(list) == 0 {
		return "This chat has no sessions yet.", err
	}
	text := "This chat's latest sessions. Send `/session ID` to go back to one.\n"
	for _, s := range list {
		// A title is user input. A code span keeps it from being rendered as Markdown.
		text += fmt.Sprintf("\n- `%s` `%s`", s.ID, strings.ReplaceAll(cmp.Or(s.Title, "empty"), "`", "'"))
		if s.ID == current {
			text += " (current)"
		}
	}
	return text, err
}

// selectSession gives the same reply for another chat's session as for one that does not exist.
func (in *incoming) selectSession(ctx context.Context) (string, error) {
	id := strings.ToLower(strings.Trim(in.m.Command.Arguments, " `"))
	if err := in.completeSession(ctx); err != nil {
		return "", err
	}
	if owned, err := session.Select(ctx, in.tx, in.chat.ChatID, in.thread, id); !owned {
		return "This chat has no such session. `/sessions` lists those that it has.", err
	}
	return fmt.Sprintf("Continuing the session `%s`.", id), session.FollowFrom(ctx, in.tx, id, in.m.ID, in.wholeThread())
}

// stop cancels the runs of the thread's session, and its sender's business calls that have not run. Sent outside a
// thread, it does so in the whole chat.
func (in *incoming) stop(ctx context.Context) (_ string, err error) {
	sessionID, stopped, calls := "", 0, 0
	if in.thread != "" {
		sessionID, err = session.Current(ctx, in.tx, in.chat.ChatID, in.thread)
	}
	if err == nil && (in.thread == "" || sessionID != "") {
		stopped, err = in.config.Sessions.CancelDue(ctx, in.tx, in.chat.ChatID, sessionID, "stopped from the chat")
		if err == nil {
			calls, err = approval.StopQueued(ctx, in.tx, in.config.Sessions, in.chat.ChatID, sessionID, new(session.SenderAuthor(in.m)))
		}
	}
	switch {
	case calls == 1:
		return "Stopped. 1 call that was waiting will not be sent.", err
	case calls > 1:
		return fmt.Sprintf("Stopped. %d calls that were waiting will not be sent.", calls), err
	case stopped == 0:
		return "Nothing is running.", err
	}
	return "Stopped.", err
}

func (in *incoming) link(ctx context.Context) (string, error) {
	operator, err := session.Link(ctx, in.tx, in.connection, session.SenderAuthor(in.m), in.m.Command.Arguments)
	if fault.Code(err) != "" {
		return err.Error(), nil
	}
	return fmt.Sprintf("You are now linked to the operator `%s`.", operator), err
}
