package feed_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// rawStream is read by the test itself, so that it sees ids and the stream's end.
type rawStream struct {
	t      *testing.T
	body   *bufio.Reader
	close  func()
	lastID string
}

func openStream(t *testing.T, c *hosttest.Client, path string) *rawStream {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Timeout)
	request := testenv.Must(c.Request(http.MethodGet, path, nil))(t)
	response := testenv.Must(http.DefaultClient.Do(request.WithContext(ctx)))(t) //nolint:bodyclose // Cancelling closes it.
	t.Cleanup(cancel)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("GET %s: status %d", path, response.StatusCode)
	}
	return &rawStream{t: t, body: bufio.NewReader(response.Body), close: cancel}
}

// until returns all up to the end of the first event that holds the text.
func (s *rawStream) until(text string) (all string) {
	s.t.Helper()
	for !strings.Contains(all, text) || !strings.HasSuffix(all, "\n\n") {
		line := testenv.Must(s.body.ReadString('\n'))(s.t)
		if id, isID := strings.CutPrefix(line, "id: "); isID {
			s.lastID = strings.TrimSpace(id)
		}
		all += line
	}
	return all
}

func TestAStreamResumesOnAnotherReplica(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	other, root, eda := h.Replica(), h.OpenRoot(), h.Operator("eda", "editor")
	for _, path := range []string{"/api/v1/events", "/api/v1/sessions/" + root + "/events"} {
		first := openStream(t, h.Client, path)
		h.Say(root, "an early question")
		h.Claim().Finish("an early answer")
		first.until(`"status":"succeeded"`)
		h.Say(root, "a later question")
		turn := h.Claim()
		denied := turn.Begin("channel_configuration", hosttest.Object{"operation": "status"})
		first.until("event: approval")
		first.close()

		h.Decide(false)
		denied()
		turn.Finish("a missed answer")
		eda.Say(eda.OpenRoot(), "a private question")
		h.Claim().Finish("a private answer")
		second := openStream(t, other.With("Last-Event-ID", first.lastID), path)
		seen := second.until(": alive")
		h.Say(root, "a live question")
		h.Claim().Finish("a live answer")
		seen += second.until(`"output":"a live answer"`)
		for text, want := range map[string]int{
			`"status":"denied"`: 1, `"text":"a missed answer"`: 1, `"output":"a missed answer"`: 1, `"text":"a live answer"`: 1, "early": 0, "a private": 0, "event: reset": 0,
		} {
			if got := strings.Count(seen, text); got != want {
				t.Errorf("%s had %s %d times, want %d:\n%s", path, text, got, want, seen)
			}
		}
	}
	openStream(t, h.With("Last-Event-ID", "1.0.0-3"), "/api/v1/events").until("event: reset")
	if dump := h.Dump(); !strings.Contains(dump, "runs") || strings.Contains(dump, "a missed answer") {
		t.Error("the events are missing, or hold text")
	}
}

func TestASignOutOrARevokedTokenEndsItsStreamsBeforeTheNextEvent(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	ada := h.Operator("ada", "admin")
	root := ada.OpenRoot()
	newToken := func(name string) hosttest.Reply {
		return ada.Post("/admin/api/tokens", hosttest.Object{"name": name, "permissions": []string{"sessions:read", "sessions:write"}}).Want(http.StatusCreated)
	}
	revoked, kept := newToken("revoked"), h.As(newToken("kept").Text("token"))
	byToken, byCookie := openStream(t, h.As(revoked.Text("token")), "/api/v1/events"), openStream(t, ada, "/api/v1/sessions/"+root+"/events")
	unaffected := openStream(t, kept, "/api/v1/events")
	wantEnd := func(s *rawStream, text string) {
		kept.Say(root, text)
		unaffected.until(text)
		if rest := testenv.Must(io.ReadAll(s.body))(t); strings.Contains(string(rest), text) {
			t.Errorf("a stream was sent %q", text)
		}
	}
	ada.Delete("/admin/api/tokens/" + revoked.Text("id"))
	wantEnd(byToken, "after the revocation")
	byCookie.until("after the revocation")
	ada.Post("/admin/api/logout", nil).Want(http.StatusNoContent)
	wantEnd(byCookie, "after the sign-out")
}
