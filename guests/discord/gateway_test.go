package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/guests/discord/discordtest"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type (
	failure = discordtest.Failure
	script  = discordtest.Script
)

const direct, general, thread = discordtest.Direct, discordtest.Channel, discordtest.Thread

func settings(server *discordtest.Server) connectortest.Settings {
	return connectortest.Settings{Config: server.Config(), Secrets: map[string]string{"token": discordtest.Token}}
}

// run starts a connection, and at the end fails the test if its guest saw a credential.
func run(t *testing.T, s connectortest.Settings) *connectortest.Connection {
	c := connectortest.Build(t, ".").Start(t, s)
	t.Cleanup(func() {
		expect.Equal(t, []bool{c.Saw(discordtest.Token), c.Saw(discordtest.Confidential)}, []bool{false, false})
	})
	return c
}

func start(t *testing.T) (*connectortest.Connection, *discordtest.Server) {
	server := discordtest.Start(t)
	c := run(t, settings(server))
	c.WaitStatus(abi.Running)
	return c, server
}

func say(server *discordtest.Server, text string) {
	server.Dispatch("MESSAGE_CREATE", server.Message(direct, "7", text))
}

// signIns returns the ops of the identifies and resumes, once there are count of them.
func signIns(t *testing.T, server *discordtest.Server, count int) (ops []int) {
	t.Helper()
	testenv.Eventually(t, "the bot has signed in often enough", func() bool { return len(server.Frames(opIdentify, opResume)) >= count })
	for _, f := range server.Frames(opIdentify, opResume) {
		ops = append(ops, f.Op)
	}
	return ops
}

// A restarted connection has an empty message store, so an event that was emitted twice would show up there.
func TestResumeLosesAndDoublesNothing(t *testing.T) {
	c, server := start(t)
	said := 0
	burst := func() {
		for range 5 {
			say(server, fmt.Sprint(said))
			said++
		}
	}
	for i, drop := range []func(){func() { server.CloseSocket(0) }, func() { server.Write(`{"op":7,"d":null}`) }, func() { server.CloseSocket(4000) }} {
		burst()
		drop()
		burst()
		signIns(t, server, i+2)
		for received := said - 10; received < said; received++ {
			expect.Equal(t, c.NextMessage().Text, fmt.Sprint(received))
		}
		c.WaitStatus(abi.Running)
	}
	// An event that could not be stored is replayed to the next connection.
	c.Outage(func() { say(server, "not stored") })
	c.Stop()
	s := settings(server)
	s.State = c.State()
	say(server, "while away")
	c = run(t, s)
	expect.Equal(t, []string{c.NextMessage().Text, c.NextMessage().Text}, []string{"not stored", "while away"})
	expect.Equal(t, signIns(t, server, 5), []int{opIdentify, opResume, opResume, opResume, opResume})
}

func TestADeadSessionIsGivenUp(t *testing.T) {
	t.Parallel()
	c, server := start(t)
	server.SetScript(func(s *script) { s.DropResumes = true })
	server.CloseSocket(0)
	expect.Equal(t, signIns(t, server, 5), []int{opIdentify, opResume, opResume, opResume, opIdentify})
	frames := server.Frames(opIdentify, opResume)
	for i := 2; i < len(frames); i++ {
		// An open socket does not reset the backoff, so its floor doubles.
		if gap, least := frames[i].At.Sub(frames[i-1].At), 500*time.Millisecond<<(i-1); gap < least {
			t.Errorf("try %d came after %v, less than %v", i, gap, least)
		}
	}
	c.WaitStatus(abi.Running)
}

func TestAnEndedSessionIsNotResumed(t *testing.T) {
	t.Parallel()
	c, server := start(t)
	server.Write(`{"op":9,"d":false}`)
	signIns(t, server, 2)
	c.WaitStatus(abi.Running)
	server.CloseSocket(4009)
	expect.Equal(t, signIns(t, server, 3), []int{opIdentify, opIdentify, opIdentify})
}

func TestOneMissedHeartbeatIsOneReconnect(t *testing.T) {
	t.Parallel()
	server := discordtest.Start(t)
	server.SetScript(func(s *script) { s.HeartbeatMS = 1000 })
	run(t, settings(server)).WaitStatus(abi.Running)
	server.SetScript(func(s *script) { s.WithheldAcks = 1 })
	signIns(t, server, 2)
	before := len(server.Frames(opHeartbeat))
	testenv.Eventually(t, "three more heartbeats", func() bool { return len(server.Frames(opHeartbeat)) >= before+3 })
	expect.Equal(t, signIns(t, server, 2), []int{opIdentify, opResume})
}

func TestAHeartbeatOnRequestHasTheLastSequence(t *testing.T) {
	c, server := start(t)
	say(server, strings.Repeat("a", 5<<20))
	server.Write(`{"op":1}`)
	testenv.Eventually(t, "the skipped event is counted", func() bool {
		return slices.ContainsFunc(server.Frames(opHeartbeat), func(f discordtest.Frame) bool { return f.Seq == 3 })
	})
	say(server, "after")
	expect.Equal(t, c.NextMessage().Text, "after")
}

func TestWhatStopsTheConnection(t *testing.T) {
	for code, cause := range map[int]string{4004: "bot token", 4014: "Message Content Intent"} {
		c, server := start(t)
		server.CloseSocket(code)
		status := c.WaitStatus(abi.Failing)
		expect.Contains(t, status.Error, cause)
		expect.Contains(t, status.Detail, "Stopped")
	}
	server := discordtest.Start(t)
	s := settings(server)
	s.Secrets["token"] = "not-the-token"
	expect.Contains(t, run(t, s).WaitStatus(abi.Failing).Detail, "Stopped")

	server.SetScript(func(s *script) { s.SessionsLeft = 3 })
	expect.Contains(t, run(t, settings(server)).WaitStatus(abi.Failing).Error, "used up")
	expect.Equal(t, len(server.Frames(opIdentify)), 0)
}
