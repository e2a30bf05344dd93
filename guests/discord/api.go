package main

import (
	"encoding/json"
	"errors"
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
	r := jsonapi.Request(method, "api", path, body)
	// Discord may block a request whose agent has another form.
	r.Headers["User-Agent"] = "DiscordBot (https://github.com/bulkhead-host/bulkhead, 1.0.0)"
	if body != nil {
		r.Headers["Content-Type"] = "application/json"
	}
	return r
}

// call makes a request. body and result may be nil.
func call(c *sdk.Call, method, path string, body, result any) error {
	return exchange(c, request(method, path, body), result)
}

func exchange(c *sdk.Call, r sdk.Request, result any) error {
	if err := checkBucket(r); err != nil {
		return err
	}
	response, err := c.HTTP(r)
	if err != nil {
		return err
	}
	noteBucket(r, response)
	return decode(response, result)
}

func decode(response sdk.Response, result any) error {
	if response.Status/100 == 2 {
		if result != nil && json.Unmarshal(response.Body, result) != nil {
			return sdk.Uncertain("the answer is not Discord's; check the API address")
		}
		return nil
	}
	r := &refusal{status: response.Status, Delay: float64(jsonapi.RetryAfterMS(response)) / 1000}
	_ = json.Unmarshal(response.Body, r) // a proxy's page leaves only the status
	return r
}

// refusal is an answer that is not a success.
type refusal struct {
	status  int
	Code    int
	Message string
	// Delay is in seconds.
	Delay float64 `json:"retry_after"`
}

func (r *refusal) Error() string {
	switch {
	case r.status == 401:
		return badToken
	case r.Message == "":
		return fmt.Sprintf("the API address answered with HTTP %d", r.status)
	}
	return fmt.Sprintf("Discord says: %s (%d)", r.Message, r.Code)
}

// Unwrap tells the host whether and when to try again.
func (r *refusal) Unwrap() error {
	own := r.Message != "" || r.status == 413
	return &sdk.Error{Code: "failed", RetryAfterMS: int64(r.Delay * 1000), Permanent: own && r.status/100 == 4 && r.status != 408 && r.status != 429}
}

func refusalIn(err error) refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return *r
	}
	return refusal{}
}

// isID keeps anything but a number out of a path.
func isID(id string) bool { return id != "" && len(id) <= 20 && strings.Trim(id, "0123456789") == "" }

// refills holds when each route that has no requests left gets new ones. It is
// only a cache: an instance that lacks an entry is told by a 429.
var refills = map[string]time.Time{}

// route names what Discord counts together: a method and a path in one channel, whichever message or emoji it names.
func route(r sdk.Request) string {
	path, rest, _ := strings.Cut(r.Path, "/messages/")
	if strings.Contains(rest, "/reactions/") {
		path += "/reactions"
	} else if rest != "" {
		path += "/message"
	}
	return r.Method + " " + path
}

// checkBucket holds back a request that Discord would refuse, since too many refusals get the host's address blocked.
func checkBucket(r sdk.Request) error {
	if wait := time.Until(refills[route(r)]); wait > 0 {
		return sdk.RetryAfter(wait, "waiting for Discord's rate limit")
	}
	return nil
}

func noteBucket(r sdk.Request, response sdk.Response) {
	seconds, err := strconv.ParseFloat(response.Headers["x-ratelimit-reset-after"], 64)
	if err != nil || response.Headers["x-ratelimit-remaining"] != "0" {
		return
	}
	now := time.Now()
	maps.DeleteFunc(refills, func(_ string, at time.Time) bool { return at.Before(now) })
	refills[route(r)] = now.Add(time.Duration(seconds * float64(time.Second)))
}

// channel is a channel, a thread or a direct chat.
type channel struct {
	ID, Name string
	Type     int
	Parent   string `json:"parent_id"`
	Owner    string `json:"owner_id"`
}

func (ch channel) isThread() bool { return ch.Type == 10 || ch.Type == 11 || ch.Type == 12 }

// place makes a thread part of its channel's conversation, so that what is allowed there is allowed in it.
func (ch channel) place() sdk.Message {
	if ch.isThread() {
		return sdk.Message{ConversationID: ch.Parent, ThreadID: ch.ID}
	}
	return sdk.Message{ConversationID: ch.ID, ConversationName: ch.Name}
}

// channels is only a cache. A channel's type and a thread's parent never change.
var channels = map[string]channel{}

const maxChannels = 2000

func lookUp(c *sdk.Call, id string) (channel, error) {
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

// destination returns the path of a conversation or its thread. A thread's id
// works anywhere, so it is checked, or it would lead out of the conversation.
func destination(c *sdk.Call, conversation, thread string) (string, error) {
	if !isID(conversation) || thread != "" && !isID(thread) {
		return "", sdk.Permanent("%.80q is not the id of a Discord channel or thread", conversation+" "+thread)
	}
	if thread == "" {
		return "/channels/" + conversation, nil
	}
	ch, err := lookUp(c, thread)
	if err == nil && (!ch.isThread() || ch.Parent != conversation) {
		err = sdk.Permanent("%s is not a thread of the channel %s", thread, conversation)
	}
	return "/channels/" + thread, err
}
