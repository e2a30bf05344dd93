// Package telegramtest is a strict stand-in for Telegram's Bot API, on loopback.
//
//	server := telegramtest.Start(t) // api_base is server.URL, and the token is Token
//	server.PushText(100, 100, "hello")
//	reply := server.WaitSent(1)[0].Text()
//
// A request that disagrees with telegram-bot-api.json, a description of the Bot API from
// PaulSonOfLars/telegram-bot-api-spec, fails the test. Package datatest finds that file. Without it, Start adds
// a subtest that is skipped.
package telegramtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/bulkhead-host/bulkhead/guests/internal/servertest"
)

// The one bot that a server from Start knows.
const (
	BotID    = 4242
	Username = "mybot"
	Token    = "4242:made-up-token-for-tests"
)

// Object is a JSON object.
type Object = map[string]any

// Server is a running Bot API. It is safe for concurrent use. The kind of a request is its method. Sent lists the
// messages, photos and documents, but not edits.
type Server struct {
	servertest.Platform[Request, Failure, Request]

	// Token is the bot's token.
	Token string

	botID    int64
	spec     *spec
	pushed   chan struct{}
	holding  bool // polls get nothing meanwhile
	pending  []update
	nextID   int64
	offset   int64
	messages int64
	shown    []Request
	webhook  bool
	files    map[string][]byte
}

// Failure is a scripted answer to one request.
type Failure struct {
	// Code is the HTTP status and the error_code.
	Code        int
	Description string
	RetryAfter  int
	MigrateTo   int64
	// Drop carries the request out, and then closes the connection with no answer.
	Drop bool
}

// Start runs a server until the test ends.
func Start(t *testing.T) *Server {
	t.Helper()
	return StartBot(t, BotID)
}

// StartBot is Start for a bot with any id.
func StartBot(t *testing.T, id int64) *Server {
	t.Helper()
	s := &Server{Token: fmt.Sprint(id, ":made-up-token-for-tests"), botID: id, spec: loadSpec(t), pushed: make(chan struct{}), nextID: 1000, files: map[string][]byte{}}
	s.Listen(t, http.HandlerFunc(s.serve))
	return s
}

// AddFile makes a file_id downloadable.
func (s *Server) AddFile(id string, data []byte) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.files[id] = data
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	if id, ok := strings.CutPrefix(r.URL.Path, "/file/bot"+s.Token+"/documents/"); ok {
		s.download(w, id)
		return
	}
	method, ok := strings.CutPrefix(r.URL.Path, "/bot"+s.Token+"/")
	if !ok {
		answer(w, nil, wrongToken(r.URL.Path))
		return
	}
	request, err := readRequest(method, r)
	if err != nil {
		// This does not fail the test, since a connection can be stopped in mid-request.
		answer(w, nil, badRequest(err.Error()))
		return
	}
	if err := s.spec.check(request); err != nil {
		s.T.Errorf("the request disagrees with the Bot API: %v", err)
		answer(w, nil, badRequest(err.Error()))
		return
	}
	result, failure := s.run(request)
	if method == "getUpdates" && failure.Code == 0 {
		result = s.awaitUpdates(r.Context(), request)
	}
	if failure.Drop {
		panic(http.ErrAbortHandler)
	}
	answer(w, result, failure)
}

func (s *Server) download(w http.ResponseWriter, id string) {
	s.Mu.Lock()
	data, found := s.files[id]
	s.Mu.Unlock()
	if !found {
		answer(w, nil, Failure{Code: http.StatusNotFound, Description: "Not Found"})
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	_, _ = w.Write(data)
}

func wrongToken(path string) Failure {
	if id, _, found := strings.Cut(strings.TrimPrefix(path, "/bot"), ":"); found && strings.Trim(id, "0123456789") != "" {
		return Failure{Code: http.StatusMisdirectedRequest, Description: "Misdirected Request: unallowed token specified"}
	}
	return Failure{Code: http.StatusUnauthorized, Description: "Unauthorized"}
}

func badRequest(reason string) Failure {
	return Failure{Code: http.StatusBadRequest, Description: "Bad Request: " + reason}
}

func answer(w http.ResponseWriter, result any, failure Failure) {
	w.Header().Set("Content-Type", "application/json")
	body := Object{"ok": true, "result": result}
	if failure.Code != 0 {
		w.WriteHeader(failure.Code)
		body = Object{"ok": false, "error_code": failure.Code, "description": failure.Description}
	}
	if failure.RetryAfter != 0 {
		body["parameters"] = Object{"retry_after": failure.RetryAfter}
	} else if failure.MigrateTo != 0 {
		body["parameters"] = Object{"migrate_to_chat_id": failure.MigrateTo}
	}
	_ = json.NewEncoder(w).Encode(body)
}

// run records a request, and carries it out unless a failure is scripted.
func (s *Server) run(r Request) (result any, failure Failure) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	if failure = s.NextFailureLocked(r.Method); failure.Code == 0 {
		if refusal := s.refuse(r); refusal.Code != 0 {
			failure = refusal
		} else {
			result = s.apply(&r)
			s.show(r)
		}
	}
	s.RecordLocked(r.Method, r)
	return result, failure
}

func (s *Server) refuse(r Request) Failure {
	switch r.Method {
	case "getUpdates":
		if s.webhook {
			return Failure{Code: http.StatusConflict, Description: "Conflict: can't use getUpdates method while webhook is active"}
		}
	case "setWebhook":
		if !strings.HasPrefix(r.Param("url"), "https://") {
			return badRequest("bad webhook: An HTTPS URL must be provided for webhook")
		}
	case "getFile":
		if _, found := s.files[r.Param("file_id")]; !found {
			return badRequest("invalid file_id")
		}
	case "sendMessage", "editMessageText":
		for _, data := range r.Buttons() {
			if data == "" || len(data) > 64 {
				return badRequest("BUTTON_DATA_INVALID")
			}
		}
		switch text, err := r.shown(); {
		case err != nil:
			return badRequest("can't parse entities: " + err.Error())
		case strings.TrimSpace(text) == "":
			return badRequest("message text is empty")
		case len(utf16.Encode([]rune(text))) > 4096 || len(r.Param("text")) > 32768:
			return badRequest("message is too long")
		case s.changesNothing(r):
			return badRequest("message is not modified: specified new message content and reply markup are exactly the same")
		}
	}
	return Failure{}
}

func (s *Server) apply(r *Request) any {
	switch r.Method {
	case "getMe":
		return Object{"id": s.botID, "is_bot": true, "first_name": "Bot", "username": Username}
	case "setWebhook", "deleteWebhook":
		s.webhook = r.Method == "setWebhook"
	case "getUpdates":
		if offset := r.number("offset"); offset != 0 {
			s.offset = offset
			s.pending = slices.DeleteFunc(s.pending, func(u update) bool { return u.id < offset })
		}
	case "getFile":
		id := r.Param("file_id")
		return Object{"file_id": id, "file_unique_id": id, "file_path": "documents/" + id}
	case "sendMessage", "sendPhoto", "sendDocument":
		s.messages++
		r.MessageID = s.messages
		s.AddSentLocked(*r)
		return Object{"message_id": r.MessageID, "date": 1, "chat": chat(r.number("chat_id"))}
	case "editMessageText":
		return Object{"message_id": r.number("message_id"), "date": 1, "chat": chat(r.number("chat_id"))}
	}
	return true
}
