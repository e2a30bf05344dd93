package model

import (
	"context"
	"errors"
)

// ErrContextShrank tells a caller that set Request.Refits to ask Room again, and to build a smaller request.
var ErrContextShrank = errors.New("the model's context is smaller than was thought")

// The values of Room.Source.
const (
	FromSettings = "settings"
	FromServer   = "server"
	FromDefault  = "default"
)

// Room says how a request fits the model's context. The counts of tokens are estimates.
type Room struct {
	Context int    // the size in effect, for a request and its answer together
	Source  string // where that size came from
	Fixed   int    // the system prompt and the tools
	Used    int    // the messages
	Budget  int    // what the messages may have; it may be negative
}

// Room measures a request against the model's context.
func (c *Client) Room(_ context.Context, request Request) Room {
	sizes := c.settings.WithDefaults()
	room := Room{Context: sizes.ContextTokens, Source: FromDefault, Used: Tokens(request.Messages...)}
	if c.settings.ContextTokens != 0 {
		room.Source = FromSettings
	}
	room.Fixed = prompt{system: request.System, tools: request.Tools}.tokens()
	room.Budget = room.Context - sizes.MaxTokens - room.Fixed
	return room
}

// Tokens estimates the size of messages.
func Tokens(messages ...Message) int {
	total := 0
	for _, m := range messages {
		total += messageTokens(m, unlimited)
	}
	return total
}
