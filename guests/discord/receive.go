package main

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

type user struct {
	ID       string `json:"id"`
	Username string `json:"username"`
	Name     string `json:"global_name"`
	Bot      bool   `json:"bot"`
}

func (u user) setSender(in *sdk.Message) {
	in.SenderID, in.SenderUsername, in.SenderName = u.ID, u.Username, cmp.Or(u.Name, u.Username)
}

type message struct {
	ID, Content string
	Type        int
	Timestamp   time.Time
	Author      user
	Mentions    []user
	Channel     string   `json:"channel_id"`
	Server      string   `json:"guild_id"`
	Webhook     string   `json:"webhook_id"`
	Parent      *message `json:"referenced_message"`
	Attachments []struct {
		ID, Filename string
		MediaType    string `json:"content_type"`
		Size         int64
	}
}

// The types of message that a person wrote.
const typeDefault, typeReply = 0, 19

func receive(c *sdk.Call, bot user, data []byte) error {
	var m message
	if !jsonapi.DecodeOrSkip(data, &m, "a message") {
		return nil
	}
	if m.Author.Bot || m.Webhook != "" || m.Type != typeDefault && m.Type != typeReply || m.Content == "" && len(m.Attachments) == 0 {
		return nil
	}
	ch := channel{ID: m.Channel}
	if m.Server != "" {
		var err error
		// An error ends the attempt, and the resume delivers this event again. A lookup of a hidden or deleted channel
		// would fail every time, so then the message is emitted without the channel's details.
		if ch, err = lookUpChannel(c, m.Channel); err != nil && jsonapi.ErrorOf(err).Status != 403 && jsonapi.ErrorOf(err).Status != 404 {
			return err
		}
	}
	in := ch.conversation()
	m.Author.setSender(&in)
	in.MessageID, in.Text, in.Private, in.SentAt = m.ID, m.text(), m.Server == "", m.Timestamp.UnixMilli()
	for _, a := range m.Attachments {
		in.Attachments = append(in.Attachments, sdk.Attachment{
			Ref: m.Channel + "/" + m.ID + "/" + a.ID, Name: a.Filename, MediaType: a.MediaType, Size: a.Size,
		})
	}
	addressed := in.Private || ch.isThread() && ch.Owner == bot.ID || slices.ContainsFunc(m.Mentions, func(u user) bool { return u.ID == bot.ID })
	if m.Parent != nil {
		in.ReplyTo, addressed = m.Parent.ID, addressed || m.Parent.Author.ID == bot.ID
	}
	in.Command = sdk.TypedCommand(sdk.CutName(m.Content, "<@"+bot.ID+">", "<@!"+bot.ID+">"))
	in.Addressed = new(addressed || in.Command != nil)
	c.Emit(in)
	return nil
}

// text returns the content, with @username in place of each mention.
func (m message) text() string {
	var pairs []string
	for _, u := range m.Mentions {
		pairs = append(pairs, "<@"+u.ID+">", "@"+u.Username, "<@!"+u.ID+">", "@"+u.Username)
	}
	return strings.NewReplacer(pairs...).Replace(m.Content)
}

const (
	commandName = "bulkhead"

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
	in.MessageID, in.Private = "interaction:"+i.ID, i.Server == ""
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
