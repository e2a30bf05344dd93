package model_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/model"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// countingServer tells nothing about itself, and reports what count makes of each request's body.
type countingServer struct {
	count func(body string) int
	sent  []string
}

func (s *countingServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method == http.MethodGet {
		return &http.Response{StatusCode: http.StatusNotFound, Body: http.NoBody}, nil
	}
	body, err := io.ReadAll(r.Body)
	s.sent = append(s.sent, string(body))
	usage := fmt.Sprintf(`data: {"usage":{"prompt_tokens":%d}}`+"\n\n", s.count(string(body)))
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(openAIHi + openAIStop + usage + openAIDone))}, err
}

func (s *countingServer) client() *model.Client {
	return model.New(model.Settings{Provider: model.OpenAI, BaseURL: "http://127.0.0.1", Model: "m"}, s)
}

var longQuestion = model.Request{Messages: []model.Message{user(strings.Repeat("lorem ipsum ", 3000))}}

func TestAnUnknownServerThatCutsInSilenceIsFoundOut(t *testing.T) {
	for _, c := range []struct{ size, cutTo int }{{4096, 4096}, {4096, 2050}, {5000, 5000}, {8192, 4098}} {
		server := &countingServer{count: func(body string) int {
			if len(body)/4 > c.size {
				return c.cutTo
			}
			return len(body) / 4
		}}
		client := server.client()
		reply := testenv.Must(client.Complete(t.Context(), longQuestion, model.Stream{}))(t)
		if last := server.sent[len(server.sent)-1]; len(last)/4 > c.size || !strings.Contains(reply.Cut.String(), fmt.Sprint("context of ", c.size)) {
			t.Errorf("%+v: %d bytes were sent last, with %q", c, len(last), reply.Cut)
		}
	}
}

func TestALowCountAloneCutsNothing(t *testing.T) {
	uncached := func(count int) func(string) int {
		return func(body string) int {
			if strings.Contains(body, "lorem") {
				return count
			}
			return len(body) / 5
		}
	}
	for name, c := range map[string]struct {
		count        func(string) int
		measurements int
	}{
		"a true count":             {func(body string) int { return len(body) / 5 }, 0},
		"no count":                 {func(string) int { return 0 }, 0},
		"a small constant":         {func(string) int { return 10 }, 0},
		"a constant like a size":   {func(string) int { return 4096 }, 2},
		"uncached tokens":          {uncached(1200), 1},
		"uncached and like a size": {uncached(4096), 1},
	} {
		server := &countingServer{count: c.count}
		client := server.client()
		for range 3 {
			if reply := testenv.Must(client.Complete(t.Context(), longQuestion, model.Stream{}))(t); reply.Cut != (model.Cut{}) || reply.Message.Text != "Hi" {
				t.Errorf("%s: %+v", name, reply)
			}
		}
		if room := client.Room(t.Context(), longQuestion); room.Source != model.FromDefault || len(server.sent) != 3+c.measurements {
			t.Errorf("%s: %+v after %d requests", name, room, len(server.sent))
		}
	}
}
