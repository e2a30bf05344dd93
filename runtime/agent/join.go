package agent

import (
	"context"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// moreWait is how long a run waits for the next message of an album, or of several forwards. A platform does not say which one is the last.
const moreWait = 1500 * time.Millisecond

// joinCorrected adds an unaddressed message to the waiting run of the question that it corrects, if there is one.
func (in *incoming) joinCorrected(ctx context.Context) error {
	parents, err := messages.OwnParents(ctx, in.tx, []messages.Message{in.m})
	if err != nil || len(parents) == 0 {
		return err
	}
	inputs, err := session.InputsOf(ctx, in.tx, parents[in.m.ID])
	if run := inputs[parents[in.m.ID]].Run; err == nil && run != "" {
		_, err = in.join(ctx, run)
	}
	return err
}

func (in *incoming) join(ctx context.Context, run string) (joined bool, err error) {
	if joined, err = in.config.Sessions.Join(ctx, in.tx, run, in.runRequest("")); joined {
		in.record.Handling, in.record.Run = session.HandledByRun, run
	}
	return joined, err
}

// joinAlbum treats the messages of an album as one: all are addressed if any is, and they share a run. It reports
// whether the message has joined the run of an earlier one, and so needs no more handling.
func (in *incoming) joinAlbum(ctx context.Context) (joined bool, err error) {
	earlier, err := messages.AlbumBefore(ctx, in.tx, in.m)
	if err != nil || len(earlier) == 0 {
		return false, err
	}
	in.m.Addressed = in.m.Addressed || slices.ContainsFunc(earlier, func(m messages.Message) bool { return m.Addressed })
	var run string
	for _, m := range earlier {
		inputs, err := session.InputsOf(ctx, in.tx, m.ID)
		if err != nil {
			return false, err
		}
		record, handled := inputs[m.ID]
		// The caption that names the bot may come after parts that seemed to be for nobody.
		if !handled && !m.Addressed && in.m.Addressed {
			m.Addressed = true
			part := &incoming{Agent: in.Agent, tx: in.tx, m: m, connection: in.connection, limits: in.limits, record: session.Input{Message: m.ID}}
			if err := part.handleAlone(ctx); err != nil {
				return false, err
			}
			record = part.record
		}
		if record.Run != "" {
			run = record.Run
		}
	}
	if run == "" {
		return false, nil
	}
	return in.join(ctx, run)
}
