package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

// accountPrefix starts the id of a private conversation with an account. No nick or channel has a colon.
const accountPrefix = "account:"

// hasAccounts is set, and never cleared, once a server has offered the account-tag capability.
var hasAccounts = sdk.Entry[bool]{Key: "accounts"}

func (s *session) networkHasAccounts() bool { return s.LoggedIn || hasAccounts.Get(s.call) }

// accountOf returns the account of a line's sender in lower case, or "" if they are not logged in.
func (s *session) accountOf(l line) string {
	if account := l.tags["account"]; account != "*" && slices.Contains(s.Offered, "account-tag") {
		return lowerASCII(account)
	}
	return ""
}

// lowerASCII folds an account as the host folds its lists. A server always spells an account's brackets alike.
func lowerASCII(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}

// sighting is the nick under which an account was last seen. It says only where to ask, and proves nothing.
type sighting struct{ Account, Nick string }

// sightings are those of the accounts that have written in private, the latest last.
var sightings = sdk.Entry[[]sighting]{Key: "sightings"}

const maxSightings = 1000

// noteSighting records an account's nick. Only a private message adds an account to the list.
func (s *session) noteSighting(account, nick string, private bool) {
	list, seen := sightings.Get(s.call), sighting{account, s.fold(nick)}
	index := slices.IndexFunc(list, func(known sighting) bool { return known.Account == account })
	if index >= 0 && list[index] == seen || index < 0 && !private {
		return
	}
	if index >= 0 {
		list = slices.Delete(list, index, index+1)
	}
	sightings.Set(s.call, append(list[max(len(list)-maxSightings+1, 0):], seen))
}

// nickOfAccount returns a nick that the server says is logged in to the account now.
func (s *session) nickOfAccount(account string) (string, error) {
	nicks := []string{s.fold(account)}
	for _, known := range sightings.Get(s.call) {
		if known.Account == account && known.Nick != nicks[0] {
			nicks = []string{known.Nick, s.fold(account)}
			break
		}
	}
	for _, nick := range slices.DeleteFunc(nicks, func(nick string) bool { return !s.isNick(nick) }) {
		if h, err := s.whois(nick); err != nil {
			return "", err
		} else if h.Account == account {
			return nick, nil
		}
	}
	return "", fmt.Errorf("no nick that the bot knows is logged in to the account %q", account)
}
