package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
)

type user struct {
	ID       string `json:"id"`
	Username string `json:"username"`
	Name     string `json:"global_name"`
	Bot      bool   `json:"bot"`
}

func (u user) describe(in *sdk.Message) {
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

// The types of message that are a person's words.
const typeDefault, typeReply = 0, 19

func receive(c *sdk.Call, bot user, data []byte) error {
	var m message
	if err := json.Unmarshal(data, &m); err != nil {
		fmt.Println("skipped a message that cannot be read:", err)
		return nil
	}
	if m.Author.Bot || m.Webhook != "" || m.Type != typeDefault && m.Type != typeReply || m.Content == "" && len(m.Attachments) == 0 {
		return nil
	}
	ch := channel{ID: m.Channel}
	if m.Server != "" {
		var err error
		// If this fails for now, the resume brings the message back. A channel may also be gone.
		if ch, err = lookUp(c, m.Channel); err != nil && refusalIn(err).status != 403 && refusalIn(err).status != 404 {
			return err
		}
	}
	in := ch.place()
	m.Author.describe(&in)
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

// text has names in place of the ids that mention people.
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
	answerMessage, answerQuietly          = 4, 6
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
	// Token is a handle, which the host swaps back in the answer's path.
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

// interact passes on anyone's click or command; the host judges who may decide.
func interact(c *sdk.Call, data []byte) {
	var i interaction
	if err := json.Unmarshal(data, &i); err != nil {
		fmt.Println("skipped an interaction that cannot be read:", err)
		return
	}
	in, answer := i.Channel.place(), object{"type": answerQuietly}
	cmp.Or(i.Member.User, i.User).describe(&in)
	in.MessageID, in.Private = "interaction:"+i.ID, i.Server == ""
	switch verdict, handle, _ := strings.Cut(i.Data.Button, ":"); {
	case in.ConversationID == "" || in.SenderID == "":
		return
	case i.Type == interactionButton && (verdict == "y" || verdict == "n"):
		in.ReplyTo, in.Approval = i.Message.ID, &sdk.Approval{Handle: handle, Allow: verdict == "y"}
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

const fetchesKey, maxFetches = "fetches", 8

// inBackground makes a request once the call is committed. One too many is left out, since Discord takes no late answer.
func inBackground(c *sdk.Call, purpose string, r sdk.Request) {
	var running int
	if c.Volatile().Get(fetchesKey, &running); running == maxFetches {
		fmt.Println("too busy to", purpose)
		return
	}
	c.Volatile().Set(fetchesKey, running+1)
	c.Fetch(purpose, r, 10*time.Second)
}

func fetched(c *sdk.Call, result sdk.Fetched) error {
	var running int
	c.Volatile().Get(fetchesKey, &running)
	c.Volatile().Set(fetchesKey, running-1)
	if result.Error != nil {
		fmt.Printf("could not %s: %v\n", result.ID, result.Error)
	} else if err := decode(*result.Response, nil); err != nil {
		fmt.Printf("could not %s: %v\n", result.ID, err)
	}
	return nil
}
