package main

import (
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/markdown"
)

// A line may have 512 bytes as the server relays it, with the bot's nick!user@host in front. That prefix can
// change while parts are queued, so these lengths are generous.
const (
	maxLine   = 512
	maxNick   = 32
	maxUser   = 12
	maxHost   = 64
	maxTarget = 200
)

func render(c *sdk.Call, message sdk.Outgoing) ([]sdk.Part, error) {
	if len(message.Files) > 0 {
		return nil, sdk.Permanent("IRC carries no files")
	}
	if err := checkTarget(message.ConversationID); err != nil {
		return nil, err
	}
	limit := maxLine - len(":!@ PRIVMSG  :\r\n") - max(len(loadSession(c).Nick), maxNick) - maxUser - maxHost - max(len(message.ConversationID), maxNick)
	measure := func(t markdown.Text) int { return len(styled(t)) }
	toPart := func(t markdown.Text) sdk.Part { return sdk.Part{Text: styled(t)} }
	var parts []sdk.Part
	for _, line := range markdown.Parse(message.Text).SpellLinks(nil).Lines() {
		parts = append(parts, markdown.Parts(line, limit, measure, toPart)...)
	}
	if len(parts) == 0 {
		return nil, sdk.Permanent("the message has no text")
	}
	if message.Prompt != "" {
		parts = append(parts, sdk.Part{Text: sdk.TypedPrompt(message.Prompt)})
	}
	return parts, nil
}

// styleCodes need no End: the same code turns a style on and off.
var styleCodes = markdown.Marks{
	{Style: markdown.Bold, Start: "\x02"}, {Style: markdown.Italic, Start: "\x1d"}, {Style: markdown.Strike, Start: "\x1e"},
}

// styled writes one line with style codes.
func styled(text markdown.Text) string {
	var out strings.Builder
	if len(text) > 0 && text[0].Style.Has(markdown.Quote) {
		out.WriteString("> ")
	}
	for _, run := range text {
		codes, _ := styleCodes.For(run.Style)
		out.WriteString(codes)
		out.WriteString(strings.ReplaceAll(run.Text, "\t", "    "))
		out.WriteString(codes)
	}
	return out.String()
}

// checkTarget refuses lists, server masks and anything else that is not one name.
func checkTarget(target string) error {
	if target == "" || len(target) > maxTarget || target[0] == ':' || target[0] == '$' ||
		strings.ContainsFunc(target, func(r rune) bool { return r <= ' ' || r == ',' }) {
		return sdk.Permanent("%.80q is not a channel or a nick", target)
	}
	return nil
}

func send(c *sdk.Call, delivery sdk.Delivery) (string, error) {
	s := loadSession(c)
	if err := checkTarget(delivery.ConversationID); err != nil {
		return "", err
	}
	// The server's error would arrive after the send has succeeded, so these cases are checked here.
	switch channel := s.channelOf(delivery.ConversationID); {
	case !s.Ready:
		return "", fmt.Errorf("the bot is still connecting to %s", s.config.Server)
	case s.isMissing(channel):
		return "", fmt.Errorf("the bot is not in %s now: %s", channel, s.JoinErrors[s.fold(channel)])
	case channel != "" && !s.Joined[s.fold(channel)]:
		return "", sdk.Permanent("the bot is not in %s; add it to the connection's channels", channel)
	}
	target, err := s.targetOf(delivery.ConversationID)
	if err != nil {
		return "", err
	}
	c.Write("PRIVMSG " + target + " :" + delivery.Part.Text)
	return "", nil
}

// nickPrefix starts an id that means whoever holds the nick.
const nickPrefix = "nick:"

// targetOf returns the channel or nick at which a conversation can be reached at this moment.
func (s *session) targetOf(id string) (string, error) {
	if s.channelOf(id) != "" {
		return id, nil
	}
	if account, ok := strings.CutPrefix(id, accountPrefix); ok {
		return s.nickOfAccount(lowerASCII(account))
	}
	if strings.HasPrefix(id, visitPrefix) {
		return s.nickOfVisit(id)
	}
	switch nick, anyHolder := strings.CutPrefix(id, nickPrefix); {
	case !s.isNick(nick):
		return "", sdk.Permanent("%.80q is not a channel, an account or a nick", id)
	case anyHolder:
		return nick, nil
	case s.networkHasAccounts():
		return "", sdk.Permanent("anyone can take the nick %[1]q; send to account:%[1]s, or to nick:%[1]s for whoever holds it", nick)
	case s.isSpent(s.fold(nick)):
		return s.nickOfVisit(s.fold(nick))
	}
	return id, nil
}
