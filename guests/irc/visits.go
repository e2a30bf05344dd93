package main

import (
	"crypto/rand"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// visit is the private conversation of someone who is not logged in. Nothing says who they are, so it lasts only
// while one client holds the nick and the bot is there to see it.
type visit struct {
	ID   string
	Nick string // folded
	// Mask and Client are as in holder. Client is empty until the server has answered a WHOIS.
	Mask, Client string
	// Monitored is set once the server has been asked to report when the nick is given up.
	Monitored bool
	// Due is set while the visit waits for its MONITOR or WHOIS.
	Due bool
	// Held are messages that wait for a WHOIS to show that the same client wrote them.
	Held []sdk.Message
}

// visits are the current ones, the oldest first.
var visits = sdk.Entry[[]visit]{Key: "visits", Volatile: true}

const (
	visitPrefix = "visit:"
	maxVisits   = 500
	maxHeld     = 200
	// maxHeldBytes keeps multiline messages from filling the connection's state.
	maxHeldBytes = 128 << 10
	// The bot asks about one visitor in each lookInterval, so that strangers cannot make it flood the server.
	lookTimer    = "look"
	lookInterval = 2 * time.Second
)

// receiveFromVisitor emits a private message in its sender's visit, and starts one if there is none.
func (s *session) receiveFromVisitor(message sdk.Message, mask string) {
	list, nick := visits.Get(s.call), s.fold(message.SenderName)
	index := indexOfVisit(list, nick)
	if index >= 0 && list[index].Mask != mask {
		list, index = s.endVisit(list, index), -1
	}
	held, size := 0, len(message.Text)
	for _, v := range list {
		held += len(v.Held)
		for _, m := range v.Held {
			size += len(m.Text)
		}
	}
	switch {
	case index < 0 && len(list) >= maxVisits:
		list = s.endVisit(list, 0)
		fallthrough
	case index < 0:
		list = append(list, visit{ID: s.newVisitID(nick), Nick: nick, Mask: mask, Due: true})
		s.emitIn(list[len(list)-1].ID, message)
	case list[index].Monitored || held >= maxHeld || size > maxHeldBytes:
		s.emitIn(list[index].ID, append(list[index].Held, message)...)
		list[index].Held = nil
	default:
		list[index].Held, list[index].Due = append(list[index].Held, message), true
	}
	s.look(list)
}

func indexOfVisit(list []visit, nick string) int {
	return slices.IndexFunc(list, func(v visit) bool { return v.Nick == nick })
}

func (s *session) emitIn(conversation string, messages ...sdk.Message) {
	for _, message := range messages {
		message.ConversationID = conversation
		s.call.Emit(message)
	}
}

// look asks the server about the first visit that is due, unless it is too soon, and saves the list.
func (s *session) look(list []visit) {
	if index := slices.IndexFunc(list, func(v visit) bool { return v.Due }); index >= 0 && s.LookingAt == "" {
		v := &list[index]
		if s.CanMonitor && !v.Monitored {
			s.call.Write("MONITOR + " + v.Nick)
		}
		s.call.Write("WHOIS " + v.Nick)
		v.Due, v.Monitored, s.LookingAt = false, s.CanMonitor, v.Nick
		s.call.SetTimer(lookTimer, lookInterval)
	}
	visits.Set(s.call, list)
}

// lookAgain handles lookTimer. If the server has not answered, the held messages are not kept waiting: a reply to
// them is checked anyway.
func (s *session) lookAgain() {
	list := visits.Get(s.call)
	if index := indexOfVisit(list, s.LookingAt); index >= 0 && !list[index].Due {
		s.emitIn(list[index].ID, list[index].Held...)
		list[index].Held = nil
	}
	s.LookingAt = ""
	s.look(list)
}

// checkVisit applies an answer to WHOIS: it ends a visit whose nick has another holder, and emits what was held.
func (s *session) checkVisit(h holder) {
	list := visits.Get(s.call)
	index := indexOfVisit(list, h.Nick)
	if index < 0 {
		return
	}
	v := &list[index]
	switch {
	case v.isHeldBy(h):
	case v.Mask == h.Mask && len(v.Held) > 0:
		v.ID = s.newVisitID(v.Nick)
	default:
		visits.Set(s.call, s.endVisit(list, index))
		return
	}
	s.emitIn(v.ID, v.Held...)
	v.Client, v.Held, v.Due = h.Client, nil, s.CanMonitor && !v.Monitored
	s.look(list)
}

func (v visit) isHeldBy(h holder) bool {
	return v.Mask == h.Mask && h.Mask != "" && (v.Client == "" || v.Client == h.Client)
}

// endVisit removes a visit from the list. Nobody can say who wrote its held messages, so they get a conversation of
// their own.
func (s *session) endVisit(list []visit, index int) []visit {
	v := list[index]
	if v.Monitored {
		s.call.Write("MONITOR - " + v.Nick)
	}
	if len(v.Held) > 0 {
		s.emitIn(s.newVisitID(v.Nick), v.Held...)
	}
	return slices.Delete(list, index, index+1)
}

// trackPeople follows the lines which show that a nick was given up, and reports whether the line was one.
func (s *session) trackPeople(l line) bool {
	var left []string
	switch l.command {
	case "QUIT":
		left = []string{l.nick()}
	case "NICK":
		if account := s.accountOf(l); account != "" {
			s.noteSighting(account, l.param(0), false)
		}
		if s.fold(l.nick()) != s.fold(l.param(0)) {
			left = []string{l.nick(), l.param(0)}
		}
	case rplMonitorOffline:
		left = strings.Split(l.last(), ",")
	case errMonitorFull:
		list := visits.Get(s.call)
		if index := indexOfVisit(list, s.fold(l.param(2))); index >= 0 {
			list[index].Monitored = false
			visits.Set(s.call, list)
		}
		s.CanMonitor = false
	default:
		return false
	}
	for _, nick := range left {
		if list := visits.Get(s.call); indexOfVisit(list, s.fold(nick)) >= 0 {
			visits.Set(s.call, s.endVisit(list, indexOfVisit(list, s.fold(nick))))
		}
	}
	return true
}

// On a network without accounts, the first visit under a nick has the nick as its id. The nick is then spent: it
// never names another conversation. Once maxSpent are remembered, every nick counts as spent.
const (
	maxSpent  = 2000
	everyNick = "*"
)

var spentCount = sdk.Entry[int]{Key: "spent"}

func spent(nick string) sdk.Entry[bool] { return sdk.Entry[bool]{Key: "spent " + nick} }

func (s *session) isSpent(nick string) bool {
	return spent(nick).Get(s.call) || spent(everyNick).Get(s.call)
}

// newVisitID returns an id that no conversation has had.
func (s *session) newVisitID(nick string) string {
	if s.networkHasAccounts() || s.isSpent(nick) {
		return visitPrefix + nick + ":" + strings.ToLower(rand.Text()[:12])
	}
	if count := spentCount.Get(s.call); count < maxSpent {
		spentCount.Set(s.call, count+1)
		spent(nick).Set(s.call, true)
	} else {
		spent(everyNick).Set(s.call, true)
	}
	return nick
}

// nickOfVisit returns the nick of a visit, if the server says that the same client still holds it.
func (s *session) nickOfVisit(id string) (string, error) {
	current := func() (visit, bool) {
		list := visits.Get(s.call)
		if index := slices.IndexFunc(list, func(v visit) bool { return v.ID == id }); index >= 0 {
			return list[index], true
		}
		return visit{}, false
	}
	if v, lasts := current(); lasts {
		h, err := s.whois(v.Nick)
		if err != nil {
			return "", err
		}
		if v, lasts = current(); lasts && v.isHeldBy(h) {
			return v.Nick, nil
		}
	}
	return "", sdk.Permanent("the person in the conversation %q has left, or the bot has lost sight of them, and their nick may be someone else's", id)
}
