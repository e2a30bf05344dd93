package telegramtest

import "crypto/rand"

// PushReply queues a reply to a message from [Server.Message], which need not have been pushed.
func (s *Server) PushReply(chatID, userID int64, text string, to Object) {
	s.T.Helper()
	message := s.Message(chatID, userID, text)
	message["reply_to_message"] = to
	s.Push("message", message)
}

// PushForward queues a text that the user passes on from someone with the given name.
func (s *Server) PushForward(chatID, userID int64, author, text string) {
	s.T.Helper()
	message := s.Message(chatID, userID, text)
	message["forward_origin"] = Object{"type": "hidden_user", "date": 1, "sender_user_name": author}
	s.Push("message", message)
}

// Album returns a message for each JPEG picture. As in Telegram, only the first has the caption.
func (s *Server) Album(chatID, userID int64, caption string, pictures ...[]byte) (messages []Object) {
	group := rand.Text()
	for _, picture := range pictures {
		message := s.captioned(chatID, userID, caption)
		message["photo"] = []Object{s.file(picture, Object{"width": 1, "height": 1})}
		message["media_group_id"], caption = group, ""
		messages = append(messages, message)
	}
	return messages
}

// PushAlbum queues the messages of [Server.Album] one by one, so a poll may get only some of them.
func (s *Server) PushAlbum(chatID, userID int64, caption string, pictures ...[]byte) {
	s.T.Helper()
	for _, message := range s.Album(chatID, userID, caption, pictures...) {
		s.Push("message", message)
	}
}

// PushVoice queues a voice note.
func (s *Server) PushVoice(chatID, userID int64, ogg []byte) {
	s.T.Helper()
	message := s.captioned(chatID, userID, "")
	message["voice"] = s.file(ogg, Object{"duration": 1, "mime_type": "audio/ogg"})
	s.Push("message", message)
}

// PushDocument queues a file.
func (s *Server) PushDocument(chatID, userID int64, caption, name, mediaType string, data []byte) {
	s.T.Helper()
	message := s.captioned(chatID, userID, caption)
	message["document"] = s.file(data, Object{"file_name": name, "mime_type": mediaType})
	s.Push("message", message)
}

// captioned returns a message that still needs its file.
func (s *Server) captioned(chatID, userID int64, caption string) Object {
	message := s.Message(chatID, userID, "")
	delete(message, "text")
	if caption != "" {
		message["caption"] = caption
	}
	return message
}

// file makes data downloadable, and adds its id and size to fields.
func (s *Server) file(data []byte, fields Object) Object {
	id := rand.Text()
	s.AddFile(id, data)
	fields["file_id"], fields["file_unique_id"], fields["file_size"] = id, id, len(data)
	return fields
}
