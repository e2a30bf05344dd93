package telegramtest

import (
	"maps"
	"slices"
)

// Shown returns the bot's messages that a chat still has, oldest first. Each is its send, with the text of its latest edit.
func (s *Server) Shown(chatID int64) []Request {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.shown), func(m Request) bool { return m.number("chat_id") != chatID })
}

// target returns the index in shown of the message that a request names, or -1.
func (s *Server) target(r Request) int {
	return slices.IndexFunc(s.shown, func(m Request) bool {
		return m.MessageID == r.number("message_id") && m.Param("chat_id") == r.Param("chat_id")
	})
}

// changesNothing reports whether a request is an edit that Telegram refuses as "not modified".
func (s *Server) changesNothing(r Request) bool {
	i := s.target(r)
	return r.Method == "editMessageText" && i >= 0 && s.shown[i].Param("text") == r.Param("text") && len(s.shown[i].Buttons())+len(r.Buttons()) == 0
}

// show applies a request that has succeeded to the chat's messages.
func (s *Server) show(r Request) {
	switch i := s.target(r); {
	case r.MessageID != 0:
		s.shown = append(s.shown, r)
	case i >= 0 && r.Method == "deleteMessage":
		s.shown = slices.Delete(s.shown, i, i+1)
	case i >= 0 && r.Method == "editMessageText":
		edited := maps.Clone(s.shown[i].Params)
		for _, name := range []string{"text", "parse_mode", "reply_markup"} {
			if edited[name] = r.Params[name]; edited[name] == nil {
				delete(edited, name)
			}
		}
		s.shown[i].Params = edited
	}
}
