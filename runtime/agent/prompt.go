package agent

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/session/workspace"
)

const (
	maxImages    = 5
	maxImageSize = 5 << 20
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// systemPrompt builds the system prompt. The parts that change most come last, so that a provider can cache the rest.
func (a *Agent) systemPrompt(ctx context.Context, t *turn) (string, error) {
	guide, err := a.config.Guide.Prompt(ctx)
	if err != nil {
		return "", err
	}
	parts := []string{guide}
	add := func(heading, text string) {
		if text = strings.TrimSpace(text); text != "" {
			parts = append(parts, "# "+heading+"\n\n"+text)
		}
	}
	if t.connection != nil {
		add("The operator's instructions for this connection", t.connection.Instructions)
	}
	if t.Policy.Business {
		add("Business systems", t.systems.String())
	}
	if t.notesProblem != nil {
		add("The workspace cannot be read", t.notesProblem.Error())
	}
	// Whoever typed a secret may have had the agent write it down.
	secrets, err := a.config.Catalog.Guard(ctx)
	if err != nil {
		return "", err
	}
	add("This conversation's "+workspace.InstructionsFile, secrets.RedactString(t.notes.Instructions))
	add("This conversation's "+workspace.MemoryFile, t.notes.MemoryForModel(secrets))
	add("This turn", t.situation())
	return strings.Join(parts, "\n\n"), nil
}

func (t *turn) situation() string {
	place := "You are in the panel's web chat, with the operator " + t.Operator + "."
	if t.connection != nil {
		place = fmt.Sprintf("You are in a chat on the connection %s (%s). Each message starts with its author's name, which they chose. ", t.connection.ID, t.connection.Plugin)
		if t.Aside() {
			place += "This turn is an operator's, and the chat does not see it. Your final answer goes to that operator, who may choose to send it."
		} else if t.connection.AutoReply {
			place += "Your final answer is sent to the chat."
		} else {
			place += "Your final answer stays a draft until an operator sends it."
		}
	}
	if t.Origin == session.Background {
		place += " This turn is a wake-up: nobody has just written."
	}
	return fmt.Sprintf("%s The author's authority here: %s. The time is %s.", place, t.Policy.Rank, time.Now().UTC().Format("Monday 2006-01-02 15:04 UTC"))
}

// transcript returns the session's messages for the model, ending with this turn's input and its pictures.
func (a *Agent) transcript(ctx context.Context, t *turn) ([]model.Message, error) {
	history, err := a.config.Sessions.History(ctx, t.Run)
	if err != nil {
		return nil, err
	}
	// Something follows the input if a person replied while it waited, or if an earlier attempt at it was interrupted.
	overtaken := len(history) == 0 || history[len(history)-1].RunID != t.ID
	if overtaken {
		history = append(history, t.InputEntry())
	}
	list := make([]model.Message, len(history))
	for i, entry := range history {
		list[i] = entry.Message
		if list[i].Text = marked(entry); entry.Role == model.RoleUser && (t.OnPlatform() || entry.Kind == session.KindWakeUp) {
			list[i].Text = fmt.Sprintf("%.80q: %s", entry.Author, entry.Text)
		} else if entry.Kind == session.KindReply {
			list[i].Text = fmt.Sprintf("[written by %s in your place] %s", entry.Author, list[i].Text)
		}
	}
	input := &list[len(list)-1]
	if overtaken {
		input.Text = "[this turn is for this earlier message] " + input.Text
	}
	a.addImages(ctx, t.Run, input)
	return list, nil
}

// marked returns an entry's text for an engine. What the chat did not see is marked, and a notice of the host is not
// passed off as the engine's own answer.
func marked(e session.Entry) string {
	mark := func(note string) string { return strings.TrimSpace("[" + note + "] " + e.Text) }
	const stopped = "[This turn was stopped. Do not go on with its request unless you are asked again.]"
	switch {
	case e.Send != 0 && !e.IsError:
		// The stored result is the receipt, which only ever says "queued".
		return fmt.Sprintf(`{"id":"%d","status":%q}`, e.Send, e.CallOutcome)
	case e.Outcome == session.Stopped && e.Text == "":
		return stopped
	case e.Outcome == session.Stopped:
		return mark("unfinished, and not sent to the chat") + "\n" + stopped
	case e.Kind == session.KindAnswer && e.Author == session.ByHost:
		return "[This turn ended before you had answered.]"
	case e.Outcome == session.Undelivered:
		return mark("not delivered to the chat")
	case e.Outcome == session.Uncertain:
		return mark("may not have reached the chat")
	case e.Outcome == session.Unsent && len(e.Text) > messages.MaxText:
		// The whole of it would push the conversation out of the model's context.
		return fmt.Sprintf("[not sent to the chat, since it was too long; this is its start] %.1000s", e.Text)
	case e.Private && e.Outcome != "":
		return mark("not sent to the chat")
	}
	return e.Text
}

// addImages fetches the pictures of a run's messages. They are shown for this turn only.
func (a *Agent) addImages(ctx context.Context, run *session.Run, m *model.Message) {
	for _, attachment := range a.Attachments(ctx, run) {
		if !strings.HasPrefix(attachment.MediaType, "image/") {
			continue
		}
		if len(m.Images) == maxImages || attachment.Size > maxImageSize {
			m.Text += "\n[a picture is left out: you are shown up to 5, of up to 5 MiB each]"
			continue
		}
		var data []byte
		file, err := a.config.Connections.Attachment(ctx, run.Caller(), attachment.Message, attachment.Index)
		if err == nil && file.Size <= maxImageSize {
			data, err = file.Bytes(ctx)
		}
		if err != nil && fault.Code(err) == "" {
			postgres.LogUnexpected(ctx, a.config.Log.Error, "fetching a picture", err)
		}
		if err != nil || file.Size > maxImageSize || !slices.Contains(imageTypes, attachment.MediaType) {
			m.Text += "\n[a picture could not be fetched, or is too large or of a kind that you cannot be shown]"
			continue
		}
		m.Images = append(m.Images, model.Image{MediaType: attachment.MediaType, Data: data})
	}
}

// Attachment is a file of a received message, with its place in that message.
type Attachment struct {
	abi.Attachment
	Message int64
	Index   int
}

// Attachments returns the files of those of a run's messages that are still stored, in order.
func (a *Agent) Attachments(ctx context.Context, run *session.Run) (files []Attachment) {
	for _, id := range run.Messages() {
		m, err := messages.Get(ctx, a.config.DB, run.Caller(), id)
		if fault.Code(err) == "" {
			// The run's input still names them.
			postgres.LogUnexpected(ctx, a.config.Log.Error, "reading a message's files", err)
		}
		for index, file := range m.Attachments {
			files = append(files, Attachment{file, id, index})
		}
	}
	return files
}
