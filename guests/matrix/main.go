// Command matrix is the connector for a Matrix account. docs/connectors/matrix.md is its manual.
//
// It long-polls /sync, and its cursor commits with the messages. When a sync leaves out some of a room's events,
// the connector reads that gap first, so that messages stay in order. Start reading at open, and then sync.go.
package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func init() {
	sdk.Register(sdk.Connector{
		Open: open, Fetched: fetched, Timer: retryJoin,
		Render: render, Send: send, Action: act, Attachment: download, History: history,
	})
}

func main() {}

// account is the bot's own user.
type account struct {
	ID   string `json:"user_id"`
	Name string `json:"displayname"`
}

var botAccount = sdk.Entry[account]{Key: "account", Volatile: true}

// names lists what a message for the bot may start with.
func (a account) names() []string {
	local, _, _ := strings.Cut(a.ID, ":")
	return []string{a.ID, a.Name, local, strings.TrimPrefix(local, "@")}
}

func open(c *sdk.Call, _ sdk.Open) error {
	bot, err := signIn(c)
	if err != nil {
		return err
	}
	if earlier := savedCursor.Get(c).User; earlier != "" {
		c.Account(earlier)
	}
	c.Account(bot.ID)
	botAccount.Set(c, bot)
	c.Starting("Signed in as " + bot.ID + ".")
	joinNext(c)
	loadCursor(c).advance(c, timelineLimit, 0)
	return nil
}

func signIn(c *sdk.Call) (account, error) {
	var bot account
	err := api.Call(c, "GET", "/account/whoami", nil, &bot)
	if err == nil && bot.ID == "" || jsonapi.ErrorOf(err).Code == "M_UNRECOGNIZED" {
		return bot, errors.New("the homeserver address does not answer as one; give it without /_matrix or anything after that")
	} else if err != nil {
		return bot, err
	}
	var profile account
	if api.Call(c, "GET", "/profile/"+url.PathEscape(bot.ID), nil, &profile) == nil {
		bot.Name = profile.Name
	}
	return bot, nil
}

type object = jsonapi.Object

// roomPath returns a path within a room. It escapes each segment, since ids may hold almost any character.
func roomPath(room string, segments ...string) string {
	path := "/rooms/" + url.PathEscape(room)
	for _, segment := range segments {
		path += "/" + url.PathEscape(segment)
	}
	return path
}

var api = jsonapi.API{
	Endpoint: "client", Prefix: "/_matrix/client/v3", Name: "a homeserver", AddressName: "the homeserver address", ReadError: readError,
}

func readError(e *jsonapi.Error) {
	var body struct {
		Code    string `json:"errcode"`
		Text    string `json:"error"`
		DelayMS int64  `json:"retry_after_ms"`
	}
	if json.Unmarshal(e.Body, &body) != nil || body.Code == "" {
		return
	}
	e.Code, e.Message = body.Code, fmt.Sprintf("the homeserver says: %s (%s)", body.Text, body.Code)
	e.RetryAfter = cmp.Or(e.RetryAfter, time.Duration(body.DelayMS)*time.Millisecond)
	if e.Code == "M_USER_LOCKED" || e.Code == "M_RESOURCE_LIMIT_EXCEEDED" {
		e.Permanent = false // the homeserver's admin can lift these, and the same token then works again
	} else if e.Status == 401 {
		e.Message = "the homeserver does not accept the access token; sign in again and enter the new access_token (" + e.Code + ")"
	}
}

// skippable reports whether a request can never succeed, although the connection works.
func skippable(err error) bool {
	e := sdk.ErrorOf(err)
	return jsonapi.ErrorOf(err).Status != 401 && (e.Permanent || e.Code == sdk.CodeDenied || sdk.Withheld(err))
}
