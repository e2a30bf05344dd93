// Package update is the work that both guests do: reading a Telegram update.
package update

import (
	"encoding/json"
	"strconv"
)

// Fields is what a guest extracts from an update.
type Fields struct {
	MessageID      string `json:"message_id"`
	ConversationID string `json:"conversation_id"`
	SenderID       string `json:"sender_id"`
	Text           string `json:"text"`
}

// Parse reads an update that holds a message.
func Parse(data []byte) (Fields, error) {
	type party struct {
		ID int64 `json:"id"`
	}
	var u struct {
		Message struct {
			ID   int64  `json:"message_id"`
			From party  `json:"from"`
			Chat party  `json:"chat"`
			Text string `json:"text"`
		} `json:"message"`
	}
	err := json.Unmarshal(data, &u)
	m := u.Message
	return Fields{strconv.FormatInt(m.ID, 10), strconv.FormatInt(m.Chat.ID, 10), strconv.FormatInt(m.From.ID, 10), m.Text}, err
}
