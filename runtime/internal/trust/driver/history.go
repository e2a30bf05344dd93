package driver

import (
	"context"
	"fmt"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
)

// History returns a thread's first message and the latest ones before the given message, oldest first. It returns nil if
// the guest does not handle the op. An error that is not a fault is temporary.
func (d *Driver) History(ctx context.Context, request abi.HistoryRequest) ([]abi.Message, error) {
	if request.Limit = min(request.Limit, abi.MaxHistory); request.Limit < 1 {
		return nil, nil
	}
	var history abi.History
	c := &call{driver: d, op: abi.OpHistory, result: &history}
	if _, err := c.run(ctx, request); isUnsupported(err) {
		return nil, nil
	} else if err != nil {
		return nil, d.hideGuestError(c.op, err)
	}
	messages := history.Messages
	if at := slices.IndexFunc(messages, func(m abi.Message) bool { return m.MessageID == request.Before }); at >= 0 && request.Before != "" {
		messages = messages[:at]
	}
	if extra := len(messages) - request.Limit; extra > 0 {
		messages = slices.Delete(messages, 1, 1+extra)
	}
	return messages, nil
}

// checkHistory holds the messages to the rules of emitted ones.
func checkHistory(history *abi.History) error {
	for i := range history.Messages {
		if err := checkMessage(&history.Messages[i]); err != nil {
			return fmt.Errorf("message %d of history: %w", i+1, err)
		}
	}
	return nil
}
