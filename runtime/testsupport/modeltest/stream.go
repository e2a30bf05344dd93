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
	if step.ending != whole {
		events = events[:midway(events)]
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

// midway counts the events that come before the last piece of the answer.
func midway(events []event) int {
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

// pieces splits text in up to three.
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
