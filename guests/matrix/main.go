// Command matrix is the connector for a Matrix account. docs/connectors/matrix.md is its manual.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func init() {
	sdk.Register(sdk.Connector{
		Open: open, Fetched: fetched, Timer: retryJoin,
		Render: render, Send: send, Action: act, Attachment: download,
	})
}

func main() {}

// account is the bot's own user, kept in volatile state.
type account struct {
	ID   string `json:"user_id"`
	Name string `json:"displayname"`
}

const accountKey = "account"

func self(c *sdk.Call) (bot account) {
	c.Volatile().Get(accountKey, &bot)
	return bot
}

// names lists what a message for the bot may start with.
func (a account) names() []string {
	local, _, _ := strings.Cut(a.ID, ":")
	return []string{a.ID, a.Name, local, strings.TrimPrefix(local, "@")}
}

func open(c *sdk.Call, _ sdk.Open) error {
	var bot account
	err := call(c, request("GET", "/account/whoami", nil), &bot)
	if err == nil && bot.ID == "" || refusalIn(err).Code == "M_UNRECOGNIZED" {
		return errors.New("the homeserver address does not answer as one; give it without /_matrix or anything after that")
	} else if err != nil {
		return err
	}
	var profile account
	if call(c, request("GET", "/profile/"+url.PathEscape(bot.ID), nil), &profile) == nil {
		bot.Name = profile.Name
	}
	c.Volatile().Set(accountKey, bot)
	c.Starting("Signed in as " + bot.ID + ".")
	joinNext(c)
	load(c).advance(c, timelineLimit, 0)
	return nil
}

type object = jsonapi.Object

func request(method, path string, body any) sdk.Request {
	return jsonapi.Request(method, "client", "/_matrix/client/v3"+path, body)
}

// inRoom makes a path of ids, which may hold almost any character.
func inRoom(room string, segments ...string) string {
	path := "/rooms/" + url.PathEscape(room)
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

// call makes a request. result may be nil.
func call(c *sdk.Call, r sdk.Request, result any) error {
	response, err := c.HTTP(r)
	if err != nil {
		return err
	}
	return decode(response, result)
}

func decodeFetched(event sdk.Fetched, result any) error {
	if event.Error != nil {
		return event.Error
	}
	return decode(*event.Response, result)
}

func decode(response sdk.Response, result any) error {
	if response.Status/100 == 2 {
		if result != nil && json.Unmarshal(response.Body, result) != nil {
			return sdk.Uncertain("the answer is not a homeserver's; check the homeserver address")
		}
		return nil
	}
	r := &refusal{status: response.Status}
	if json.Unmarshal(response.Body, r) != nil || r.Code == "" {
		// A proxy's page says nothing of the request itself, except that it is too large.
		return &sdk.Error{
			Code: "failed", Message: fmt.Sprintf("the homeserver address answered with HTTP %d", response.Status),
			RetryAfterMS: jsonapi.RetryAfterMS(response), Permanent: response.Status == 413,
		}
	}
	r.DelayMS = cmp.Or(jsonapi.RetryAfterMS(response), r.DelayMS)
	return r
}

// refusal is an error that the homeserver itself reported.
type refusal struct {
	status  int
	Code    string `json:"errcode"`
	Text    string `json:"error"`
	DelayMS int64  `json:"retry_after_ms"`
}

func (r *refusal) Error() string {
	if r.status == 401 && !r.lifts() {
		return "the homeserver does not accept the access token; sign in again and enter the new access_token (" + r.Code + ")"
	}
	return fmt.Sprintf("the homeserver says: %s (%s)", r.Text, r.Code)
}

// Unwrap tells the host whether and when to try again.
func (r *refusal) Unwrap() error {
	return &sdk.Error{Code: "failed", RetryAfterMS: r.DelayMS, Permanent: r.status/100 == 4 && r.status != 408 && r.status != 429 && !r.lifts()}
}

// lifts reports a refusal that the homeserver's admin can end, after which the same token works again.
func (r *refusal) lifts() bool {
	return r.Code == "M_USER_LOCKED" || r.Code == "M_RESOURCE_LIMIT_EXCEEDED"
}

func refusalIn(err error) refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return *r
	}
	return refusal{}
}

// hopeless reports whether one request can never work, although the connection does.
func hopeless(err error) bool {
	e, ok := errors.AsType[*sdk.Error](err)
	return ok && refusalIn(err).status != 401 && (e.Permanent || e.Code == sdk.CodeDenied || unreadable(err))
}

func unreadable(err error) bool {
	e, ok := errors.AsType[*sdk.Error](err)
	return ok && (e.Code == sdk.CodeTooLarge || e.Code == sdk.CodePoisoned)
}
