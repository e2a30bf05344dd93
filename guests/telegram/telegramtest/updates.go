package telegramtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

type update struct {
	id   int64
	json json.RawMessage
}

// Push queues an update of a kind such as "message", and returns its id.
func (s *Server) Push(kind string, content Object) int64 {
	s.T.Helper()
	encoded := testenv.Must(json.Marshal(content))(s.T)
	s.Mu.Lock()
	defer s.Mu.Unlock()
	id := s.nextID
	s.nextID++
	s.pending = append(s.pending, update{id, fmt.Appendf(nil, `{"update_id":%d,%q:%s}`, id, kind, encoded)})
	close(s.pushed)
	s.pushed = make(chan struct{})
	return id
}

// Together makes one poll get all the updates that push queues.
func (s *Server) Together(push func()) {
	s.Mu.Lock()
	s.holding = true
	s.Mu.Unlock()
	push()
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.holding = false
	close(s.pushed)
	s.pushed = make(chan struct{})
}

// PushText queues a text message, and returns the update's id.
func (s *Server) PushText(chatID, userID int64, text string) int64 {
	s.T.Helper()
	return s.Push("message", s.Message(chatID, userID, text))
}

// Message returns a message with a new id, from the username "user<userID>".
// A chat with a negative id is a group.
func (s *Server) Message(chatID, userID int64, text string) Object {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.messages++
	return Object{
		"message_id": s.messages, "date": time.Now().Unix(), "chat": chat(chatID), "text": text,
		"from": Object{"id": userID, "is_bot": userID == BotID, "first_name": "User", "username": fmt.Sprint("user", userID)},
	}
}

func chat(id int64) Object {
	if id < 0 {
		return Object{"id": id, "type": "supergroup", "title": "Group"}
	}
	return Object{"id": id, "type": "private", "first_name": "User"}
}

// Renumber sets the next update's id, as Telegram does after a quiet week.
func (s *Server) Renumber(id int64) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.nextID = id
}

// Offset returns the last offset that a poll gave: the updates below it are confirmed.
func (s *Server) Offset() int64 {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return s.offset
}

// WaitConfirmed waits until every update so far is confirmed.
func (s *Server) WaitConfirmed() {
	s.T.Helper()
	s.Await("every update is confirmed", func() bool { return len(s.pending) == 0 })
}

// awaitUpdates waits at most a second for updates, so that tests see empty polls too.
func (s *Server) awaitUpdates(ctx context.Context, r Request) []json.RawMessage {
	ctx, cancel := context.WithTimeout(ctx, time.Duration(min(r.number("timeout"), 1))*time.Second)
	defer cancel()
	for {
		batch := []json.RawMessage{}
		s.Mu.Lock()
		for _, u := range s.pending {
			if !s.holding && u.id >= r.number("offset") && int64(len(batch)) < cmp.Or(r.number("limit"), 100) {
				batch = append(batch, u.json)
			}
		}
		pushed := s.pushed
		s.Mu.Unlock()
		if len(batch) > 0 {
			return batch
		}
		select {
		case <-pushed:
		case <-ctx.Done():
			return batch
		}
	}
}

// Tap queues a user's tap on a sent message's button, by its label.
func (s *Server) Tap(message Request, userID int64, label string) {
	s.T.Helper()
	data, found := message.Buttons()[label]
	if !found {
		s.T.Fatalf("the message has no button %q", label)
	}
	s.Push("callback_query", Object{
		"id": rand.Text(), "data": data, "from": s.Message(0, userID, "")["from"],
		"message": Object{"message_id": message.MessageID, "date": 1, "chat": chat(message.number("chat_id"))},
	})
}
