package driver

import (
	"context"
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

// How many calls of each kind a connection runs at once. A call keeps its instance while it waits for a platform, so one
// shared limit would let slow calls of one kind hold up the others. The sandbox has room for all of these and the event loop.
const (
	MaxSends     = 16
	maxToolCalls = 16
	maxWebhooks  = 16
	maxDownloads = 2
	maxHistories = 4
)

// lanes holds a token for each call that is running, in the channel of its kind.
type lanes struct {
	sends, tools, webhooks, downloads, histories chan struct{}
	maxWait                                      time.Duration
}

func newLanes(maxWait time.Duration) lanes {
	return lanes{
		sends: make(chan struct{}, MaxSends), tools: make(chan struct{}, maxToolCalls),
		webhooks: make(chan struct{}, maxWebhooks), downloads: make(chan struct{}, maxDownloads),
		histories: make(chan struct{}, maxHistories), maxWait: maxWait,
	}
}

// enter waits for a place among the calls of the op's kind.
func (l lanes) enter(ctx context.Context, op abi.Op) (leave func(), err error) {
	var lane chan struct{}
	switch op {
	case abi.OpRender, abi.OpSend, abi.OpAction:
		lane = l.sends
	case abi.OpTools, abi.OpInvoke:
		lane = l.tools
	case abi.OpWebhook:
		lane = l.webhooks
	case abi.OpAttachment:
		lane = l.downloads
	case abi.OpHistory:
		lane = l.histories
	default:
		return func() {}, nil // The event loop makes one call at a time.
	}
	leave = func() { <-lane }
	select {
	case lane <- struct{}{}:
		return leave, nil // Most calls end here, with no timer.
	default:
	}
	select {
	case lane <- struct{}{}:
		return leave, nil
	case <-time.After(l.maxWait):
		return nil, fmt.Errorf("%w: the connection's %d other calls of this kind did not end in time", sandbox.ErrBusy, cap(lane))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
