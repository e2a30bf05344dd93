package modeltest

import (
	"encoding/json"
	"fmt"
	"net/http"
)

type object = map[string]any

// event is one server-sent event. Data that is a string is sent as it is.
type event struct {
	name    string
	data    any
	content bool // it carries a piece of the answer
}

func (s Step) setHeader(w http.ResponseWriter) {
	for name, value := range s.header {
		if value != "" {
			w.Header().Set(name, value)
		}
	}
}

func (s *Server) answer(w http.ResponseWriter, request Request, step Step) {
	step.setHeader(w)
	if step.failure != nil {
		writeJSON(w, step.failure.status, s.errorBody(step.failure))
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
		failure := event{data: s.errorBody(&rejection{status: 529, message: "Overloaded"})}
		if s.api == (responses{}) {
			failure.data = object{"type": "error", "code": "server_error", "message": "Overloaded", "param": nil, "sequence_number": len(events)}
		}
		if events[0].name != "" {
			failure.name = "error"
		}
		failure.send(w)
	}
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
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
	return r.tokens, written/4 + 1
}
