package modeltest

import (
	"cmp"
	"maps"
	"net/http"
	"strings"
)

// Step is the answer to one request.
type Step struct {
	text, thinking string
	calls          []ToolCall
	parts          []Step // of InOrder
	finish         string
	stop           stop
	ending         ending
	failure        *rejection
	header         map[string]string
	do             func(Request) Step
}

type stop int

const (
	stopDone stop = iota
	stopTools
	stopLength
	stopRefused
)

type ending int

const (
	complete ending = iota
	cut
	closed
	stalled
	overloaded
)

// Say answers with text.
func Say(text string) Step { return Step{text: text} }

// Call answers with one tool call. The arguments are sent as given, valid or not.
func Call(name, argumentsJSON string) Step {
	return Step{calls: []ToolCall{{Name: name, Arguments: argumentsJSON}}, stop: stopTools}
}

// Calls joins Call steps, and any Say steps, into one answer with parallel calls.
func Calls(steps ...Step) Step {
	var joined Step
	for _, step := range steps {
		joined.text += step.text
		joined.calls = append(joined.calls, step.calls...)
		joined.stop = max(joined.stop, step.stop)
	}
	return joined
}

// InOrder is like Calls, but keeps the order of the steps and the thinking of each, where the API has an order.
func InOrder(steps ...Step) Step {
	joined := Calls(steps...)
	for _, step := range steps {
		joined.thinking += step.thinking
	}
	joined.parts = steps
	return joined
}

func (s Step) ordered() []Step {
	if s.parts == nil {
		return []Step{s}
	}
	return s.parts
}

// Fail answers with an error status and an optional message. It asks for any
// retry to come after a millisecond, so that tests do not wait.
func Fail(status int, message ...string) Step {
	text := cmp.Or(strings.Join(message, " "), http.StatusText(status), "Overloaded")
	return Step{failure: &rejection{status: status, message: text}}.Header("Retry-After-Ms", "1")
}

// Do decides the step when its request arrives. It may block.
func Do(decide func(Request) Step) Step { return Step{do: decide} }

// Cut drops the connection midway through the step.
func Cut(step Step) Step { return step.end(cut) }

// Close ends the response cleanly midway through the step, as a proxy may.
func Close(step Step) Step { return step.end(closed) }

// Stall stops sending midway through the step, until the client disconnects.
func Stall(step Step) Step { return step.end(stalled) }

// Overload sends an error event midway through the step.
func Overload(step Step) Step { return step.end(overloaded) }

// Truncated ends the step as if it had reached max_tokens.
func Truncated(step Step) Step {
	return step.with(func(s *Step) { s.stop = stopLength })
}

// Refused ends the step as if the provider's filter had stopped it.
func Refused(step Step) Step {
	return step.with(func(s *Step) { s.stop = stopRefused })
}

// Thinking puts reasoning before the answer.
func (s Step) Thinking(text string) Step {
	return s.with(func(s *Step) { s.thinking = text })
}

// Finish ends the answer with any finish reason.
func (s Step) Finish(reason string) Step {
	return s.with(func(s *Step) { s.finish = reason })
}

// Code sets the error code of a Fail step, such as "insufficient_quota".
func (s Step) Code(code string) Step {
	return s.with(func(s *Step) {
		s.failure = &rejection{status: s.failure.status, message: s.failure.message, code: code}
	})
}

// Header sets a response header. An empty value removes it.
func (s Step) Header(name, value string) Step {
	return s.with(func(s *Step) {
		header := map[string]string{}
		maps.Copy(header, s.header)
		header[http.CanonicalHeaderKey(name)] = value
		s.header = header
	})
}

func (s Step) end(how ending) Step {
	return s.with(func(s *Step) { s.ending = how })
}

// with changes a copy of the step, or for a Do step, of the step that it returns.
func (s Step) with(change func(*Step)) Step {
	if s.do != nil {
		return Do(func(r Request) Step { return s.do(r).with(change) })
	}
	change(&s)
	return s
}
