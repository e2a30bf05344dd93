package messages

import (
	"errors"
	"testing"
	"testing/synctest"
)

func TestDownloadsAreBoundedAndOneConnectionCannotTakeThemAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limits fetchLimits
		for i, c := range []struct {
			connection int64
			want       error
		}{{1, nil}, {1, nil}, {1, errFetchesBusy}, {2, nil}, {3, nil}, {4, errFetchesBusy}} {
			release, err := limits.start(t.Context(), c.connection)
			if !errors.Is(err, c.want) {
				t.Fatalf("download %d, of connection %d: got %v, want %v", i+1, c.connection, err, c.want)
			} else if err == nil {
				defer release()
			}
		}
	})
}
