package supervisor

import (
	"context"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
)

// ThreadBefore asks the platform for up to limit messages of m's thread that came before m: the thread's first and then the
// latest, oldest first. It returns nil if m is in no thread, or the connector cannot tell.
//
// The messages are as the connector would emit them. None has been checked for admission, or made fit for a text column.
func (s *Supervisor) ThreadBefore(ctx context.Context, m messages.Message, limit int) (earlier []abi.Message, err error) {
	if m.ThreadID == "" || m.MessageID == "" {
		return nil, nil
	}
	request := abi.HistoryRequest{ConversationID: m.ConversationID, ThreadID: m.ThreadID, Before: m.MessageID, Limit: limit}
	err = s.withRunner(ctx, m.Connection, func(r *runner) error {
		if r.fingerprint.Key != m.ConnectionKey {
			return errNotEnabled
		}
		earlier, err = r.driver.Load().History(ctx, request)
		return err
	})
	return earlier, err
}
