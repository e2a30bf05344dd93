package main

import (
	"cmp"
	"fmt"
	"net/url"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

const (
	commandName = "bulkhead"
	// interactionPrefix keeps an interaction's id from being taken for a message's.
	interactionPrefix = "interaction:"

	interactionCommand, interactionButton = 2, 3
	answerMessage, answerSilently         = 4, 6
	flagEphemeral                         = 1 << 6
)

// registerCommand adds or replaces one command, and leaves any others of the application alone.
func registerCommand(c *sdk.Call, application string) {
	// A person who installs the app for themselves could otherwise use it in chats where the bot cannot answer.
	const serverInstall, inServer, inBotChat = 0, 0, 1
	r := request("POST", "/applications/"+application+"/commands", object{
		"name": commandName, "description": "Talk to the agent",
		"integration_types": []int{serverInstall}, "contexts": []int{inServer, inBotChat},
		"options": []object{{"type": 3, "name": "text", "description": "new, sessions, session ID, stop, or a message", "required": true}},
	})
	r.Endpoint = "commands"
	inBackground(c, "register /"+commandName, r)
}

type interaction struct {
	ID   string
	Type int
	// Token is a handle, which the host replaces with the real token in the answer's path.
	Token   string
	Server  string `json:"guild_id"`
	Channel channel
	Member  struct{ User user }
	User    user
	Message struct{ ID string }
	Data    struct {
		Name    string
		Button  string `json:"custom_id"`
		Options []struct{ Value any }
	}
}

// receiveInteraction emits anyone's click or command. The host checks who may decide.
func receiveInteraction(c *sdk.Call, data []byte) {
	var i interaction
	if !jsonapi.DecodeOrSkip(data, &i, "an interaction") {
		return
	}
	in, answer := i.Channel.conversation(), object{"type": answerSilently}
	cmp.Or(i.Member.User, i.User).setSender(&in)
	in.MessageID, in.Private = interactionPrefix+i.ID, i.Server == ""
	switch approval := sdk.ButtonApproval(i.Data.Button); {
	case in.ConversationID == "" || in.SenderID == "":
		return
	case i.Type == interactionButton && approval != nil:
		in.ReplyTo, in.Approval = i.Message.ID, approval
	case i.Type == interactionCommand && i.Data.Name == commandName && len(i.Data.Options) == 1:
		in.Text = fmt.Sprint(i.Data.Options[0].Value)
		in.Command = sdk.TypedCommand(in.Text, true)
		answer = object{"type": answerMessage, "data": object{"content": "Received.", "flags": flagEphemeral}}
	default:
		return
	}
	c.Emit(in)
	inBackground(c, "answer an interaction", request("POST", "/interactions/"+i.ID+"/"+url.PathEscape(i.Token)+"/callback", answer))
}

const maxFetches = 8 // the host runs no more at once

var runningFetches = sdk.Entry[int]{Key: "fetches", Volatile: true}

// inBackground makes a request after the call has committed. Beyond maxFetches it drops the request, since Discord
// refuses a late answer.
func inBackground(c *sdk.Call, purpose string, r sdk.Request) {
	running := runningFetches.Get(c)
	if running == maxFetches {
		fmt.Println("too busy to", purpose)
		return
	}
	runningFetches.Set(c, running+1)
	c.Fetch(purpose, r, 10*time.Second)
}

func fetched(c *sdk.Call, result sdk.Fetched) error {
	runningFetches.Set(c, runningFetches.Get(c)-1)
	if err := api.DecodeFetched(result, nil); err != nil {
		fmt.Printf("could not %s: %v\n", result.ID, err)
	}
	return nil
}
