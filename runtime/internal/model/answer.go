package model

import (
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
