package discordtest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// Reply makes a message the reply to another.
func Reply(message, to Object) {
	message["type"], message["referenced_message"] = 19, to
	message["message_reference"] = Object{"type": 0, "message_id": to["id"], "channel_id": to["channel_id"]}
}

// Forward makes a message the forward of another. Its copy has no id or author.
func Forward(message, original Object) {
	copied := maps.Clone(original)
	maps.DeleteFunc(copied, func(name string, _ any) bool {
		return !slices.Contains(strings.Fields("type content embeds attachments timestamp flags mentions mention_roles sticker_items components"), name)
	})
	message["flags"], message["message_snapshots"] = 1<<14, []Object{{"message": copied}}
	message["message_reference"] = Object{"type": 1, "message_id": original["id"], "channel_id": original["channel_id"]}
}

// StartThread dispatches the notice with which Thread starts from a message of Channel.
func (s *Server) StartThread(from Object) {
	starter := s.Message(Thread, "7", "")
	Reply(starter, from)
	starter["type"] = 21
	s.Dispatch("MESSAGE_CREATE", starter)
}

// Remember stores a message without an event, like one from before the bot joined. Dispatch stores one too.
func (s *Server) Remember(message Object) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.remember(message)
}

// remember keeps a message as the API gives it: without its server, and with fresh addresses for its files.
func (s *Server) remember(message Object) {
	encoded, _ := json.Marshal(message) // it holds plain values
	var stored Object
	if json.Unmarshal([]byte(strings.ReplaceAll(string(encoded), "hm=expired", "hm=fresh")), &stored) == nil {
		delete(stored, "guild_id")
		id, _ := stored["id"].(string)
		s.messages[id] = stored
	}
}

// list returns the messages next to one id, newest first.
func (s *Server) list(channel string, query url.Values) (any, Failure) {
	number := func(text string) int {
		n, _ := strconv.Atoi(text) // 0 is no message's id, and no limit
		return n
	}
	limit := number(cmp.Or(query.Get("limit"), "50"))
	if limit < 1 || limit > 100 || query.Has("before") && (query.Has("after") || number(query.Get("before")) == 0) {
		return nil, badBody
	}
	page := []Object{}
	for _, id := range slices.SortedFunc(maps.Keys(s.messages), func(a, b string) int { return number(b) - number(a) }) {
		if s.messages[id]["channel_id"] == channel && number(id) > number(query.Get("after")) && (!query.Has("before") || number(id) < number(query.Get("before"))) {
			page = append(page, s.messages[id])
		}
	}
	if query.Has("after") {
		return page[max(len(page)-limit, 0):], Failure{}
	}
	return page[:min(len(page), limit)], Failure{}
}
