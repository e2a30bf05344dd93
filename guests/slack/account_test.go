package main

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/slack/slacktest"
)

func TestTheAccountIsNamedBeforeTheConnectionRuns(t *testing.T) {
	c, _ := start(t)
	if got, want := c.Account(), "T1/"+slacktest.BotID; got != want {
		t.Errorf("the account is %q, want %q", got, want)
	}
}
