package main

import (
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

// server is what the gateway has said of a server. It is durable, since a resume does not say it again.
type server struct {
	// BotRole is the role that Discord made for the bot, with the bot's name.
	BotRole string `json:",omitempty"`
	// Names has the names of roles and channels, by their markup without the brackets, such as "#20".
	Names map[string]string `json:",omitempty"`
}

func savedServer(id string) sdk.Entry[server] { return sdk.Entry[server]{Key: "server:" + id} }

// maxNameBytes leaves room in the state for the bot's role in each of 2,500 servers.
const maxNameBytes = 512 << 10

var savedNameBytes = sdk.Entry[int]{Key: "name bytes"}

func (s server) nameBytes() (size int) {
	const encoding = 4
	for markup, name := range s.Names {
		size += len(markup) + len(name) + encoding
	}
	return size
}

type role struct {
	ID, Name string
	Tags     struct {
		Bot string `json:"bot_id"`
	}
}

func (s *server) addRole(r role, bot user) {
	if s.Names["@&"+r.ID] = r.Name; r.Tags.Bot == bot.ID {
		s.BotRole = r.ID
	}
}

// knownServer returns what is known of a message's server. A resumed session may never have described it, and Discord is
// then asked for its roles if the message names one.
func (m message) knownServer(c *sdk.Call, bot user) server {
	s := savedServer(m.Server).Get(c)
	if s.BotRole != "" || !isID(m.Server) || !strings.Contains(m.Content, "<@&") {
		return s
	}
	var roles []role
	r := request("GET", "/guilds/"+m.Server+"/roles", nil)
	r.Endpoint = "servers"
	if err := do(c, r, &roles); err != nil {
		fmt.Println("the server's roles could not be read:", err)
	}
	if s.Names == nil {
		s.Names = map[string]string{}
	}
	for _, r := range roles {
		s.addRole(r, bot)
	}
	return s
}

// followServer applies an event about a server, or one of its roles or channels.
func followServer(c *sdk.Call, bot user, kind string, data []byte) {
	var event struct {
		ID, Name    string
		Server      string `json:"guild_id"`
		Unavailable bool
		Roles       []role
		Channels    []channel
		Role        role
		RoleID      string `json:"role_id"`
	}
	if !jsonapi.DecodeOrSkip(data, &event, "a change to a server") || event.Unavailable {
		return
	}
	if kind == "GUILD_CREATE" || kind == "GUILD_DELETE" {
		event.Server = event.ID
	}
	if event.Server == "" {
		return
	}
	saved := savedServer(event.Server)
	s := saved.Get(c)
	others := savedNameBytes.Get(c) - s.nameBytes()
	if s.Names == nil {
		s.Names = map[string]string{}
	}
	switch kind {
	case "GUILD_DELETE":
		saved.Delete(c)
		savedNameBytes.Set(c, others)
		return
	case "GUILD_CREATE":
		s = server{Names: map[string]string{}}
		for _, r := range event.Roles {
			s.addRole(r, bot)
		}
		for _, ch := range event.Channels {
			s.Names["#"+ch.ID] = ch.Name
		}
	case "GUILD_ROLE_CREATE", "GUILD_ROLE_UPDATE":
		s.addRole(event.Role, bot)
	case "GUILD_ROLE_DELETE":
		delete(s.Names, "@&"+event.RoleID)
	case "CHANNEL_CREATE", "CHANNEL_UPDATE":
		s.Names["#"+event.ID] = event.Name
	case "CHANNEL_DELETE":
		delete(s.Names, "#"+event.ID)
	}
	if others+s.nameBytes() > maxNameBytes {
		s.Names = nil
	}
	saved.Set(c, s)
	savedNameBytes.Set(c, others+s.nameBytes())
}
