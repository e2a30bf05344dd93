package main

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/discord/discordtest"
)

func TestTheAccountIsNamedBeforeTheConnectionRuns(t *testing.T) {
	c, _ := start(t)
	if got, want := c.Account(), discordtest.BotID; got != want {
		t.Errorf("the account is %q, want %q", got, want)
	}
}
