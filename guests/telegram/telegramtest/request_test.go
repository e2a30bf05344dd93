package telegramtest

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/datatest"
)

func TestTheSpecRefusesWrongRequests(t *testing.T) {
	s := parseSpec(t, datatest.Read(t, specFile))
	for body, valid := range map[string]bool{
		`{"chat_id": 1, "text": "a", "reply_parameters": {"message_id": 1}}`: true,
		`{"chat_id": 1, "text": "a", "reply_parameters": {"message": 1}}`:    false,
		`{"chat_id": 1, "text": "a", "message_thread_id": "1"}`:              false,
		`{"chat_id": 1, "text": "a", "entities": [1]}`:                       false,
		`{"chat_id": 1, "text": "a", "thread": 1}`:                           false,
		`{"chat_id": 1}`: false,
	} {
		request := Request{Method: "sendMessage"}
		if err := decodeJSON(body, &request.Params); err != nil {
			t.Fatal(err)
		}
		if err := s.check(request); (err == nil) != valid {
			t.Errorf("%s: %v", body, err)
		}
	}
}
