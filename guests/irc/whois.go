package main

import (
	"crypto/rand"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// A server tells a bot nothing about people with whom it shares no channel, so each private line is preceded by a
// WHOIS. The send asks, the event loop records the answer, and the send finds it in volatile state.

// holder is a server's answer to WHOIS. Its Mask is empty if nobody has the nick.
type holder struct {
	Nick    string // folded
	Mask    string // user@host
	Account string // in lower case
	// Client tells apart two clients with one mask: their real name, and when they signed on if the server says.
	Client string
	// Refused is set if the server would not say.
	Refused bool
}

// answer is an entry of the record of answers: a holder, or the echo of a question's token.
type answer struct {
	Token  string
	Holder holder
}

var answers = sdk.Entry[[]answer]{Key: "answers", Volatile: true}

const (
	maxAnswers    = 64
	tokenPrefix   = "whois-"
	answerTimeout = 10 * time.Second
)

var errNoAnswer = errors.New("the server did not say who holds the nick, so the line was not sent")

// whois asks who holds a nick now. Servers answer in order, so an answer that follows the echo of the token cannot
// be a late one to an earlier question.
func (s *session) whois(nick string) (holder, error) {
	token := tokenPrefix + rand.Text()
	if err := errors.Join(s.call.Query("PING :"+token), s.call.Query("WHOIS "+nick)); err != nil {
		return holder{}, err
	}
	for deadline := time.Now().Add(answerTimeout); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		asked := false
		for _, a := range answers.Get(s.call) {
			if asked = asked || a.Token == token; !asked || a.Holder.Nick != s.fold(nick) {
				continue
			}
			if a.Holder.Refused {
				return holder{}, errNoAnswer
			}
			return a.Holder, nil
		}
	}
	return holder{}, errNoAnswer
}

func (s *session) record(a answer) {
	recent := answers.Get(s.call)
	answers.Set(s.call, append(recent[max(len(recent)-maxAnswers+1, 0):], a))
}

// readWhois collects the lines of an answer, and reports whether the line was one.
func (s *session) readWhois(l line) bool {
	if l.command == "PONG" && strings.HasPrefix(l.last(), tokenPrefix) {
		s.record(answer{Token: l.last()})
		return true
	}
	if !slices.Contains([]string{rplWhoisUser, rplWhoisIdle, rplWhoisAccount, rplEndOfWhois, errNoSuchNick}, l.command) {
		return false
	}
	if nick := s.fold(l.param(1)); s.Whois.Nick != nick {
		s.Whois = holder{Nick: nick, Refused: true}
	}
	switch l.command {
	case rplWhoisUser:
		s.Whois = holder{Nick: s.Whois.Nick, Mask: l.param(2) + "@" + l.param(3), Client: l.last()}
	case rplWhoisIdle:
		if hasSignOn := len(l.params) > 4; hasSignOn {
			s.Whois.Client += " " + l.param(3)
		}
	case rplWhoisAccount:
		s.Whois.Account = lowerASCII(l.param(2))
	case errNoSuchNick:
		// Not every server follows this with the end of the answer. It also answers a PRIVMSG, so it is logged too.
		s.finishWhois(holder{Nick: s.Whois.Nick})
		return false
	case rplEndOfWhois:
		s.finishWhois(s.Whois)
	}
	return true
}

func (s *session) finishWhois(h holder) {
	s.Whois = holder{}
	s.record(answer{Holder: h})
	if !h.Refused {
		s.checkVisit(h)
	}
}
