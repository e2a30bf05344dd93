package agent

import (
	"context"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// The most that one request has of pictures, whichever turns they came in.
const (
	maxPictures     = model.MaxImages
	maxPictureBytes = model.MaxTotalImageBytes
)

const forgottenNote = "this picture is no longer shown"

// picture locates a picture among entries.
type picture struct{ entry, enclosure int }

// shownPictures returns the pictures that a request has. Whenever they pass a limit, the older half goes. One at a time
// would change the start of every request.
func shownPictures(entries []session.Entry) (shown []picture) {
	size := func() (total int) {
		for _, p := range shown {
			total += entries[p.entry].Enclosures[p.enclosure].PictureBytes
		}
		return total
	}
	for i, e := range entries {
		for j, file := range e.Enclosures {
			if file.PictureBytes > 0 {
				shown = append(shown, picture{i, j})
			}
		}
		if len(e.Enclosures) == 0 || len(shown) <= maxPictures && size() <= maxPictureBytes {
			continue
		}
		for (len(shown) > maxPictures/2 || size() > maxPictureBytes/2) && shown[0].entry < i && (e.RunID == "" || entries[shown[0].entry].RunID != e.RunID) {
			shown = shown[1:]
		}
	}
	return shown
}

// withPictures returns the entries as messages. A picture stays in later turns, so that the model can be asked about
// it again, until there are too many or retention deletes its file.
func (a *Agent) withPictures(ctx context.Context, t *turn, entries []session.Entry) ([]model.Message, error) {
	shown, list := shownPictures(entries), make([]model.Message, len(entries))
	for i, e := range entries {
		list[i], e.Enclosures = e.Message, slices.Clone(e.Enclosures)
		for j, file := range e.Enclosures {
			if file.PictureBytes == 0 {
				continue
			}
			e.Enclosures[j].Note = forgottenNote
			if !slices.Contains(shown, picture{i, j}) {
				continue
			}
			// The copy is looked up even if the picture is in memory, since it may have been erased.
			stored, err := a.config.Inbox.CachedAttachment(ctx, t.Caller(), file.Message, file.Index)
			var image model.Image
			if err == nil {
				image, err = a.shrinker.picture(ctx, fileID{file.Message, file.Index}, stored.Bytes)
			}
			if err == nil {
				list[i].Images, e.Enclosures[j].Note = append(list[i].Images, image), ""
			} else if fault.Code(err) == "" {
				postgres.LogUnexpected(ctx, a.config.Log.Warn, "reading a stored picture", err)
			}
		}
		list[i].Text = t.worded(e)
	}
	return list, ctx.Err()
}

// forgetPictures stops the entries' pictures from being shown again, once a model has refused them. One damaged
// picture would otherwise cost every later request its pictures, and a second attempt.
func (a *Agent) forgetPictures(ctx context.Context, entries []session.Entry) error {
	for _, e := range entries {
		changed := false
		for j, file := range e.Enclosures {
			if file.PictureBytes > 0 {
				e.Enclosures[j].PictureBytes, e.Enclosures[j].Note, changed = 0, "this picture is not shown, since the model could not take it", true
			}
		}
		if changed {
			if err := a.config.Sessions.ChangeEnclosures(ctx, e); err != nil {
				return err
			}
		}
	}
	return nil
}
