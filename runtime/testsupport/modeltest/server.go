// Package modeltest is a model server for tests. It speaks Anthropic's Messages API, or
// OpenAI's Chat Completions or Responses API, on loopback. It streams the answers of a
// script, and rejects what the real service rejects. It shares no code with the client that it checks.
//
// A test calls Start, queues steps with Play (script.go), and reads what arrived
// from Requests. anthropic.go, openai.go and responses.go each parse their API into the common
// Request (request.go) and encode a step as events. A rejected request fails the
// test, unless a quirk (quirks.go) caused it or the test called ExpectRejections.
// Questions about the model (probe.go) and recordings (audio.go) use up no step of that script.
package modeltest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Server is one scripted model. Its methods are safe for concurrent use.
type Server struct {
	URL, Key, Model string

	t   testing.TB
	api dialect

	mu                 sync.Mutex
	queue              []Step
	respond            func(Request) Step
	requests           []Request
	rejections         []string
	rejectionsExpected bool
	quirks             Quirks
	serial             int
	thoughts           map[string]signedThought // by signature
	phases             map[string]string        // by the id of a Responses message
	cache              map[string]bool          // hashes of prefixes
	loaded             bool                     // a request has been accepted since Imitate
	probes             []string
	transcripts        []Step
	recordings         []Recording
	ended              bool
}

// dialect is what differs between the APIs.
type dialect interface {
	read(s *Server, r *http.Request, body []byte) (Request, error)
	failure(f *rejection) object
	events(s *Server, r Request, step Step) []event
}

// Start serves the API of "anthropic", "openai" or "openai-responses" until the test ends.
func Start(t testing.TB, provider string) *Server {
	t.Helper()
	s := &Server{Key: "sk-test-7f3a9c1e5b2d4086", Model: "scripted-1", t: t}
	s.thoughts, s.phases, s.cache = map[string]signedThought{}, map[string]string{}, map[string]bool{}
	switch provider {
	case "anthropic":
		s.api = anthropic{}
	case "openai":
		s.api = openAI{}
	case "openai-responses":
		s.api = responses{}
	default:
		t.Fatalf("modeltest: unknown provider %q", provider)
	}
	listener := httptest.NewServer(http.HandlerFunc(s.serve))
	s.URL = listener.URL
	t.Cleanup(func() {
		s.mu.Lock()
		s.ended = true
		s.mu.Unlock()
		// The listener's own Close would wait for a script that is still blocked.
		_ = listener.Config.Close()
	})
	return s
}

// Play queues steps. Each accepted request consumes the next one.
func (s *Server) Play(steps ...Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, steps...)
}

// Respond sets the function that answers when the queue is empty. It may block, and runs
// concurrently for concurrent requests. Without it such a request fails the test.
func (s *Server) Respond(respond func(Request) Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.respond = respond
}

// Imitate makes the server behave in the given ways from now on.
func (s *Server) Imitate(quirks Quirks) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.quirks, s.loaded = quirks, false
}

// Requests returns the requests accepted so far, oldest first.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// ExpectRejections keeps rejected requests from failing the test.
func (s *Server) ExpectRejections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rejectionsExpected = true
}

// Rejections returns why each rejected request was rejected.
func (s *Server) Rejections() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.rejections)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet {
		s.serveProbe(w, r)
		return
	} else if strings.HasSuffix(r.URL.Path, "/audio/transcriptions") {
		s.serveAudio(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the client left
	}
	request, step := s.accept(r, body)
	for step.do != nil {
		step = step.do(request)
	}
	s.answer(w, request, step)
}

// accept checks a request and picks the step that answers it.
func (s *Server) accept(r *http.Request, body []byte) (Request, Step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	request, err := s.api.read(s, r, body)
	request.Done, request.Header, request.Body, request.tokens = r.Context().Done(), r.Header, body, len(body)/4+1
	if err == nil {
		err = s.applyQuirks(&request)
	}
	if err != nil {
		return request, s.reject(err)
	}
	s.loaded, request.cached = true, s.useCache(request)
	s.requests = append(s.requests, request)
	switch {
	case len(s.queue) > 0:
		step := s.queue[0]
		s.queue = s.queue[1:]
		return request, step
	case s.respond != nil:
		return request, Do(s.respond)
	}
	return request, s.reject(fmt.Errorf("the script has no step left to answer %.200q", request.Last().Text))
}

func (s *Server) reject(err error) Step {
	refused, ok := errors.AsType[*rejection](err)
	if !ok {
		refused = &rejection{status: http.StatusBadRequest, message: err.Error()}
	}
	s.rejections = append(s.rejections, refused.message)
	if !refused.fromQuirk && !s.rejectionsExpected && !s.ended {
		s.t.Errorf("the model server rejected a request: %s", refused.message)
	}
	return Step{failure: refused}
}

// rejection is an error answer. Any other error from a check means status 400.
type rejection struct {
	status        int
	code, message string
	fromQuirk     bool
	more          object // further fields of the error
}

func (r *rejection) Error() string { return r.message }

func quirk(code, message string) error {
	return &rejection{status: http.StatusBadRequest, code: code, message: message, fromQuirk: true}
}
