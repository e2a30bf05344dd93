package main

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

type object = jsonapi.Object

// connect is the one method that needs the app token.
const connect = "apps.connections.open"

// call runs a Web API method. result may be nil.
func call(c *sdk.Call, method string, params object, result any) error {
	return do(c, jsonapi.Request("POST", "api", "/"+method, params), result)
}

func do(c *sdk.Call, r sdk.Request, result any) error {
	api := jsonapi.API{Name: "Slack", OKField: "ok", ReadError: func(e *jsonapi.Error) { readError(e, r.Path[1:]) }}
	return api.Do(c, r, result)
}

var (
	badTokenCodes  = []string{"not_authed", "invalid_auth", "account_inactive", "token_revoked", "token_expired", "not_allowed_token_type"}
	noAccessCodes  = []string{"missing_scope", "user_removed_from_team", "team_disabled"}
	transientCodes = []string{"ratelimited", "rate_limited", "service_unavailable", "request_timeout", "team_added_to_org", "org_login_required"}
	// Slack documents that part of the operation may have succeeded after these.
	uncertainCodes = []string{"internal_error", "fatal_error"}
)

// readError reads an error that Slack itself reported, usually with HTTP 200.
func readError(e *jsonapi.Error, method string) {
	var body struct{ Error, Needed string }
	if json.Unmarshal(e.Body, &body) != nil || body.Error == "" {
		e.Permanent = false
		return
	}
	badToken := slices.Contains(badTokenCodes, body.Error)
	e.Code, e.Uncertain, e.Permanent = body.Error, slices.Contains(uncertainCodes, body.Error), !slices.Contains(transientCodes, body.Error)
	e.Unauthorized = badToken
	if method == connect {
		// As in Slack's own clients, only an error that is known to be permanent stops the connection.
		e.Permanent = badToken || slices.Contains(noAccessCodes, e.Code)
	}
	switch {
	case badToken && method == connect:
		e.Message = "Slack does not accept the app_token; make one with the scope connections:write under Basic Information (" + e.Code + ")"
	case badToken:
		e.Message = "Slack does not accept the bot_token; copy it again from OAuth & Permissions (" + e.Code + ")"
	case e.Code == "missing_scope":
		e.Message = "the app lacks the scope " + strings.TrimSpace(body.Needed+" for "+method) + "; add it and install the app again"
	case e.Code == "not_in_channel":
		e.Message = "the bot is not in this channel; invite it (not_in_channel)"
	default:
		e.Message = "Slack refuses " + method + ": " + e.Code
	}
}
