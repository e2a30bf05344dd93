package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/discord/discordtest"
	"github.com/bulkhead-host/bulkhead/guests/internal/expect"
	"github.com/bulkhead-host/bulkhead/runtime/connectortest"
)

func checkRoles(t *testing.T, c *connectortest.Connection, server *discordtest.Server) {
	t.Helper()
	for content, want := range map[string][]any{
		"ask <@&" + discordtest.BotRole + ">":      {"ask @user4242", true, false},
		"<@&" + discordtest.BotRole + "> new":      {"@user4242 new", true, true},
		"<@&" + discordtest.OtherBotRole + "> new": {"@Other Bot new", false, false},
		"<@&" + discordtest.Role + "> new":         {"@staff new", false, false},
		"@everyone new":                            {"@everyone new", false, false},
	} {
		post(server, general, object{"content": content})
		m := c.NextMessage()
		expect.Equal(t, []any{m.Text, *m.Addressed, m.Command != nil}, want)
	}
}

func TestOnlyTheBotsOwnRoleAddressesIt(t *testing.T) {
	c, server := start(t)
	checkRoles(t, c, server)
	server.CloseSocket(0)
	checkRoles(t, c, server)
	c.Stop()
	s := settings(server)
	s.State = c.State()
	checkRoles(t, run(t, s), server)
	expect.Equal(t, len(server.Frames(opIdentify)), 1)
}

func TestASessionStoredWithoutItsServersAsksForTheRoles(t *testing.T) {
	c, server := start(t)
	say(server, "caught up")
	c.NextMessage()
	c.Stop()
	s := settings(server)
	s.State = map[string][]byte{"session": c.State()["session"]}
	checkRoles(t, run(t, s), server)
	expect.Equal(t, signIns(t, server, 2), []int{opIdentify, opResume})
}

func TestChangesToAServerAreFollowed(t *testing.T) {
	c, server := start(t)
	shown := func(guild, content string) string {
		post(server, general, object{"guild_id": guild, "content": content})
		return c.NextMessage().Text
	}
	own := object{"id": "61", "name": "My Bot", "tags": object{"bot_id": discordtest.BotID}}
	server.Dispatch("GUILD_ROLE_CREATE", object{"guild_id": "1", "role": own})
	server.Dispatch("GUILD_ROLE_DELETE", object{"guild_id": "1", "role_id": discordtest.Role})
	server.Dispatch("CHANNEL_UPDATE", object{"guild_id": "1", "id": "30", "name": "renamed"})
	server.Dispatch("GUILD_DELETE", object{"id": "1", "unavailable": true})
	expect.Equal(t, shown("1", "<@&61> <@&53> <#30>"), "@user4242 <@&53> #renamed")

	// Together these have more names than the state could hold.
	var channels []object
	for i := range 500 {
		channels = append(channels, object{"id": fmt.Sprint(i), "name": strings.Repeat("я", 100)})
	}
	for i := range 11 {
		server.Dispatch("GUILD_CREATE", object{"id": fmt.Sprint(100 + i), "roles": []object{own}, "channels": channels})
	}
	expect.Equal(t, shown("110", "<@&61> <#1>"), "@user4242 <#1>")
	server.Dispatch("GUILD_DELETE", object{"id": "100"})
	server.Dispatch("GUILD_CREATE", object{"id": "110", "channels": channels})
	expect.Equal(t, []any{shown("110", "<#1>"), c.State()["server:100"] == nil}, []any{"#" + strings.Repeat("я", 100), true})
}
