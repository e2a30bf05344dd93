package main

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/matrix/matrixtest"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func TestTheAccountIsTheUserOnDendrite(t *testing.T) {
	server := matrixtest.Start(t)
	bot := server.Register(t)
	c := connectortest.Build(t, ".").Start(t, settings(server.URL, bot.Token))
	c.WaitStatus(abi.Running)
	if got := c.Account(); got != bot.ID {
		t.Errorf("the account is %q, want %q", got, bot.ID)
	}
}
