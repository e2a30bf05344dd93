package model

import (
	"crypto/rand"
	"errors"
	"fmt"
)

// An answer is refused as soon as it passes one of these.
const (
	// maxAnswerBytes counts text, reasoning and tool calls together.
	maxAnswerBytes = 4 << 20
	maxAnswerCalls = 64
	// partBytes is what a call or a content block counts for even if it is empty.
	partBytes = 256
)

var (
	errTooLong       = errors.New("the answer is too long")
	errAnswerTooLong = fmt.Errorf("%w: it has more than %d MiB of text, reasoning and tool calls", errTooLong, maxAnswerBytes>>20)
	errTooManyCalls  = fmt.Errorf("the answer has more than %d tool calls", maxAnswerCalls)
)

// answer is what has been read of one stream, whatever its API.
type answer struct {
	text       answerText
	calls      []Call
	thoughts   []thought
	layout     []part
	stop       Stop
	usage      Usage
	size       answerSize
	fromOllama bool
}

func (a *answer) addThought(t thought) {
	a.thoughts, a.layout = append(a.thoughts, t), append(a.layout, part{Kind: thoughtPart})
}

func (a *answer) addCall(call Call, itemID string) {
	a.calls, a.layout = append(a.calls, call), append(a.layout, part{Kind: callPart, ID: itemID})
}

func (a *answer) empty() bool {
	return a.stop == StopDone && len(a.calls) == 0 && blank(a.text.String())
}

// reply fills in what some servers leave out: usage, the stop reason, and call ids that are unique in the transcript.
func (a *answer) reply(s Settings, p prompt, earlier []Message) Reply {
	reply := Reply{Message: Message{Role: RoleAssistant, Text: a.text.String()}, Stop: a.stop, Usage: a.usage, Cut: p.cut}
	if a.stop == StopDone && len(a.calls) > 0 {
		reply.Stop, reply.Message.Calls = StopTools, completeCalls(a.calls, earlier)
	}
	reply.Message.Opaque = s.encodeReasoning(a, p)
	if reply.Cut.String() == "" {
		reply.Cut = Cut{}
	}
	if reply.Usage.Input <= 0 {
		reply.Usage.Input = int64(p.tokens())
	}
	if reply.Usage.Output <= 0 {
		reply.Usage.Output = int64(messageTokens(Message{Text: reply.Message.Text, Calls: a.calls}, unlimited))
	}
	reply.Usage.Cached = min(max(reply.Usage.Cached, 0), reply.Usage.Input)
	return reply
}

func completeCalls(calls []Call, earlier []Message) []Call {
	used := map[string]bool{"": true}
	for _, m := range earlier {
		for _, call := range m.Calls {
			used[call.ID] = true
		}
	}
	for i := range calls {
		call := &calls[i]
		if used[call.ID] {
			call.ID = "call_" + rand.Text()
		}
		used[call.ID] = true
		if blank(call.Arguments) {
			call.Arguments = "{}"
		}
	}
	return calls
}

// answerSize counts what is kept of an answer while it is read.
type answerSize struct{ bytes, calls int }

func (s *answerSize) add(texts ...string) {
	for _, text := range texts {
		s.bytes += len(text)
	}
}

func (s *answerSize) check() error {
	if s.calls > maxAnswerCalls {
		return errTooManyCalls
	} else if s.bytes > maxAnswerBytes {
		return errAnswerTooLong
	}
	return nil
}
