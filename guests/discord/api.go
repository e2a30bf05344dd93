package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

type object = jsonapi.Object

const badToken = "Discord does not accept the bot token; reset it on the application's Bot page, and enter the new one"

func request(method, path string, body any) sdk.Request {
	r := api.Request(method, path, body)
	// Discord may block a request whose User-Agent has another form.
	r.Headers["User-Agent"] = "DiscordBot (https://github.com/bulkhead-host/bulkhead, 1.0.0)"
	if body != nil {
		r.Headers["Content-Type"] = "application/json"
	}
	return r
}

// call makes a request. body and result may be nil.
func call(c *sdk.Call, method, path string, body, result any) error {
	return do(c, request(method, path, body), result)
}

// do makes a request, unless its rate limit is used up. Too many 429s would get the host's address blocked.
func do(c *sdk.Call, r sdk.Request, result any) error {
	if wait := time.Until(bucketResets[bucket(r)]); wait > 0 {
		return sdk.RetryAfter(wait, "waiting for Discord's rate limit")
	}
	response, err := c.HTTP(r)
	if err != nil {
		return err
	}
	recordRateLimit(r, response)
	return api.Decode(response, result)
}

var api = jsonapi.API{Endpoint: "api", Name: "Discord", ReadError: readError}

func readError(e *jsonapi.Error) {
	body := struct {
		Code    int
		Message string
		Seconds float64 `json:"retry_after"`
	}{Seconds: e.RetryAfter.Seconds()}
	_ = json.Unmarshal(e.Body, &body) // a proxy's page has none of these fields
	e.Code, e.RetryAfter = strconv.Itoa(body.Code), time.Duration(body.Seconds*1000)*time.Millisecond
	if e.Status == 401 {
		e.Message, e.Permanent = badToken, body.Message != ""
	} else if body.Message != "" {
		e.Message = fmt.Sprintf("Discord says: %s (%d)", body.Message, body.Code)
	}
}

// isID reports whether id is a number, and so is safe to put in a path.
func isID(id string) bool { return id != "" && len(id) <= 20 && strings.Trim(id, "0123456789") == "" }

// bucketResets holds when each used-up rate limit resets. It is only a cache: an instance that lacks an entry gets
// a 429.
var bucketResets = map[string]time.Time{}

// bucket names the rate limit of a request. Discord counts a method and path in one channel together, whichever
// message or emoji it names.
func bucket(r sdk.Request) string {
	path, rest, _ := strings.Cut(r.Path, "/messages/")
	if strings.Contains(rest, "/reactions/") {
		path += "/reactions"
	} else if rest != "" {
		path += "/message"
	}
	return r.Method + " " + path
}

func recordRateLimit(r sdk.Request, response sdk.Response) {
	seconds, err := strconv.ParseFloat(response.Headers["x-ratelimit-reset-after"], 64)
	if err != nil || response.Headers["x-ratelimit-remaining"] != "0" {
		return
	}
	now := time.Now()
	maps.DeleteFunc(bucketResets, func(_ string, at time.Time) bool { return at.Before(now) })
	bucketResets[bucket(r)] = now.Add(time.Duration(seconds * float64(time.Second)))
}

// channel is a channel, a thread or a direct chat.
type channel struct {
	ID, Name string
	Type     int
	Server   string `json:"guild_id"`
	Parent   string `json:"parent_id"`
	Owner    string `json:"owner_id"`
}

func (ch channel) isThread() bool { return ch.Type == 10 || ch.Type == 11 || ch.Type == 12 }

// conversation returns a message with only the chat and thread filled in. A thread belongs to its channel's
// conversation, so the channel's allowlist covers it.
func (ch channel) conversation() sdk.Message {
	if ch.isThread() {
		return sdk.Message{ConversationID: ch.Parent, ThreadID: ch.ID}
	}
	return sdk.Message{ConversationID: ch.ID, ConversationName: ch.Name}
}

// channels is only a cache. A channel's type and a thread's parent never change.
var channels = map[string]channel{}

const maxChannels = 2000

func lookUpChannel(c *sdk.Call, id string) (channel, error) {
	ch, known := channels[id]
	if known {
		return ch, nil
	}
	if err := call(c, "GET", "/channels/"+id, nil, &ch); err != nil {
		return channel{ID: id}, err
	}
	if len(channels) == maxChannels {
		clear(channels)
	}
	channels[id] = ch
	return ch, nil
}

// destination returns the path of a conversation or its thread. Discord accepts any thread's id, so the thread is
// checked to be in that conversation.
func destination(c *sdk.Call, conversation, thread string) (string, error) {
	if !isID(conversation) || thread != "" && !isID(thread) {
		return "", sdk.Permanent("%.80q is not the id of a Discord channel or thread", conversation+" "+thread)
	}
	if thread == "" {
		return "/channels/" + conversation, nil
	}
	ch, err := lookUpChannel(c, thread)
	if err == nil && (!ch.isThread() || ch.Parent != conversation) {
		err = sdk.Permanent("%s is not a thread of the channel %s", thread, conversation)
	}
	return "/channels/" + thread, err
}
