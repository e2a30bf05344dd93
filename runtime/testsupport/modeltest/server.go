// Package modeltest is a model server for tests. It speaks the Anthropic or the
// OpenAI API on loopback, streams the answers of a script, and rejects what the
// real service rejects. It shares no code with the client that it checks.
//
// A test calls Start, queues steps with Play (script.go), and reads what arrived
// from Requests. anthropic.go and openai.go each parse their API into the common
// Request (request.go) and encode a step as events. A rejected request fails the
// test, unless a quirk caused it or the test called ExpectRejections.
package modeltest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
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
	thoughts           map[string]string // signature to the thinking that it signs
	ended              bool
}

// dialect is what differs between the two APIs.
type dialect interface {
	read(s *Server, r *http.Request, body []byte) (Request, error)
	failure(f *rejection) object
	events(s *Server, r Request, step Step) []event
}

// Quirks are ways in which real servers differ. The refusals that they cause
// do not fail the test, since a client has no other way to learn of them.
type Quirks struct {
	MaxRequestBytes  int  // a larger request is too long for the context; 0 is no limit
	NoImages         bool // the model rejects images
	NoUsage          bool // token counts are left out
	CompletionTokens bool // OpenAI: max_completion_tokens is required
	NoStreamOptions  bool // OpenAI: stream_options is unknown
	SignedCalls      bool // OpenAI: a step's first call carries a signature that must come back, as with Gemini
	PlainReasoning   bool // OpenAI: thinking is sent and read as reasoning, not reasoning_content, as with vLLM and Ollama
	Sloppy           bool // OpenAI: calls have no id or index, and finish with "stop"
}

// Start serves the API of "anthropic" or "openai" until the test ends.
func Start(t testing.TB, provider string) *Server {
	t.Helper()
	s := &Server{Key: "sk-test-7f3a9c1e5b2d4086", Model: "scripted-1", t: t, thoughts: map[string]string{}}
	switch provider {
	case "anthropic":
		s.api = anthropic{}
	case "openai":
		s.api = openAI{}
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
	s.quirks = quirks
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
	if err == nil && s.quirks.NoImages && request.hasImages() {
		err = quirk("", "This model does not support image input.")
	}
	if err != nil {
		return request, s.reject(err)
	}
	request.Done, request.Header, request.Body = r.Context().Done(), r.Header, body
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
}

func (r *rejection) Error() string { return r.message }

func quirk(code, message string) error {
	return &rejection{status: http.StatusBadRequest, code: code, message: message, fromQuirk: true}
}

type object = map[string]any

// event is one server-sent event. Data that is a string is sent as it is.
type event struct {
	name    string
	data    any
	content bool // it carries a piece of the answer
}

func (s *Server) answer(w http.ResponseWriter, request Request, step Step) {
	for name, value := range step.header {
		if value != "" {
			w.Header().Set(name, value)
		}
	}
	if step.failure != nil {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(step.failure.status)
		_ = json.NewEncoder(w).Encode(s.api.failure(step.failure))
		return
	}
	s.mu.Lock()
	s.serial++
	events := s.api.events(s, request, step)
	s.mu.Unlock()
	if step.ending != complete {
		events = events[:eventsBeforeLastPiece(events)]
	}
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for _, e := range events {
		e.send(w)
	}
	switch step.ending {
	case cut:
		panic(http.ErrAbortHandler)
	case stalled:
		<-request.Done
	case overloaded:
		failure := event{data: s.api.failure(&rejection{status: 529, message: "Overloaded"})}
		if events[0].name != "" {
			failure.name = "error"
		}
		failure.send(w)
	}
}

// eventsBeforeLastPiece counts the events that come before the last piece of the answer.
func eventsBeforeLastPiece(events []event) int {
	count := 1
	for i, e := range events {
		if e.content {
			count = i
		}
	}
	return count
}

func (e event) send(w http.ResponseWriter) {
	if e.name != "" {
		fmt.Fprintf(w, "event: %s\n", e.name)
	}
	data, ok := e.data.(string)
	if !ok {
		encoded, _ := json.Marshal(e.data) // only maps, strings and numbers
		data = string(encoded)
	}
	fmt.Fprintf(w, "data: %s\n\n", data)
	_ = http.NewResponseController(w).Flush()
}

// pieces splits text into at most three pieces.
func pieces(text string) []string {
	var split []string
	runes := []rune(text)
	for size := (len(runes) + 2) / 3; len(runes) > 0; runes = runes[min(size, len(runes)):] {
		split = append(split, string(runes[:min(size, len(runes))]))
	}
	return split
}

// usage counts a token for every four bytes.
func usage(r Request, step Step) (input, output int) {
	written := len(step.text) + len(step.thinking)
	for _, call := range step.calls {
		written += len(call.Name) + len(call.Arguments)
	}
	return len(r.Body)/4 + 1, written/4 + 1
}
