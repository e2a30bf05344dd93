package agent

import (
	"context"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Trace is one message from its arrival to the replies.
type Trace struct {
	Message messages.Message `json:"message"`
	// Run is absent if the message started none.
	Run     *session.Run     `json:"run,omitempty"`
	Entries []session.Entry  `json:"entries"`
	Replies []messages.Entry `json:"replies"`
}

// Trace follows a received message.
func (a *Agent) Trace(ctx context.Context, by access.Caller, message int64) (t Trace, err error) {
	t.Entries, t.Replies = []session.Entry{}, []messages.Entry{}
	if t.Message, err = messages.Get(ctx, a.config.DB, by, message); err != nil {
		return t, err
	}
	if t.Run, err = a.config.Sessions.RunOf(ctx, message); fault.Code(err) != "" {
		return t, nil
	} else if err != nil {
		return t, err
	}
	if t.Entries, err = a.config.Sessions.EntriesOf(ctx, t.Run); err == nil {
		t.Replies, err = a.config.Outbox.GetMany(ctx, by, t.Run.Sent)
	}
	return t, err
}
