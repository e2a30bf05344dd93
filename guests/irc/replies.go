package main

import (
	"strconv"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// A reply names its parent only by id, and a server cannot be asked for it. So the latest messages of channels are kept
// in volatile state, each under a key of its own, which keeps the work for a line small. Private ones are not: their
// nick may pass to someone else.

const (
	maxRemembered = 100
	// maxTag bounds an id, since any client can send a tag of any length.
	maxTag = 256
)

// said is a message that a reply may quote.
type said struct {
	ID, Target, Nick, Text string
	FromBot                bool
}

func saidEntry(number int) sdk.Entry[said] {
	return sdk.Entry[said]{Key: "said:" + strconv.Itoa(number%maxRemembered), Volatile: true}
}

func (s *session) remember(l line, text string) {
	const most = 1000
	id := l.tags["msgid"]
	if id == "" || len(id) > maxTag || text == "" {
		return
	}
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "…"
	}
	saidEntry(s.Remembered).Set(s.call, said{ID: id, Target: s.fold(l.param(0)), Nick: l.nick(), Text: text, FromBot: s.isSelf(l.nick())})
	s.Remembered++
}

// recall finds a message only if it went to the same target, so that a reply cannot quote from another channel.
func (s *session) recall(target, id string) (_ said, found bool) {
	for n := s.Remembered - 1; id != "" && n >= max(s.Remembered-maxRemembered, 0); n-- {
		if earlier := saidEntry(n).Get(s.call); earlier.ID == id && earlier.Target == s.fold(target) {
			return earlier, true
		}
	}
	return said{}, false
}
