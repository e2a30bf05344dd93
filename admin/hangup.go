package admin

import (
	"context"
	"sync/atomic"

	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

// offerHangUpWatch lets a slow check of a call's arguments notice that its client has left.
// Other calls keep their connection, which a watch would use up.
func (r *request) offerHangUpWatch(ctx context.Context) context.Context {
	var taken atomic.Bool
	return business.WithHangUpWatch(ctx, func(left func()) (stop func()) {
		if taken.Swap(true) {
			return func() {}
		}
		r.Context().SetConnectionClose()
		return watchForHangUp(r.Context().Conn(), left)
	})
}
