package slacktest

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// Remember adds a message to its channel's history without an event, like one from before the bot joined.
// Push does the same for the message of an event.
func (s *Server) Remember(message Object) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.remember(message)
}

func (s *Server) remember(event Object) {
	if event["type"] != "message" || event["hidden"] == true {
		return
	}
	// Only an event says which channel its message is in.
	message := maps.Clone(event)
	delete(message, "channel")
	delete(message, "channel_type")
	s.history[text(event, "channel")] = append(s.history[text(event, "channel")], message)
}

// LimitPages cuts each page of a thread to a size, as Slack does for an app that is sold outside its Marketplace.
func (s *Server) LimitPages(size int) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.pageLimit = size
}

// replies returns a page of a thread, oldest first. Every page starts with the thread's first message.
func (s *Server) replies(params Object) (answer Object, errorCode string) {
	all, ts, latest := s.history[text(params, "channel")], text(params, "ts"), text(params, "latest")
	first := slices.IndexFunc(all, func(m Object) bool { return m["ts"] == ts })
	limit, _ := strconv.Atoi(cmp.Or(text(params, "limit"), "1000")) // 0 is refused below
	start, badCursor := strconv.Atoi(cmp.Or(text(params, "cursor"), "0"))
	_, badLatest := strconv.ParseFloat(cmp.Or(latest, "0"), 64)
	replies := slices.DeleteFunc(slices.Clone(all), func(m Object) bool {
		return m["thread_ts"] != ts || m["ts"] == ts || latest != "" && text(m, "ts") >= latest
	})
	switch {
	case all == nil:
		return Object{}, "channel_not_found"
	case first < 0:
		return Object{}, "thread_not_found"
	case limit < 1 || limit > 1000:
		return Object{}, "invalid_arguments"
	case badCursor != nil || start < 0 || start > len(replies):
		return Object{}, "invalid_cursor"
	case badLatest != nil:
		return Object{}, "invalid_ts_latest"
	}
	root := maps.Clone(all[first])
	root["thread_ts"] = ts
	end := min(start+min(limit, cmp.Or(s.pageLimit, limit)), len(replies))
	answer = Object{"messages": append([]Object{root}, replies[start:end]...), "has_more": end < len(replies)}
	if end < len(replies) {
		answer["response_metadata"] = Object{"next_cursor": strconv.Itoa(end)}
	}
	return answer, ""
}
