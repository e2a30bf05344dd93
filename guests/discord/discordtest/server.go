// Package discordtest is a strict stand-in for Discord's API and gateway, on loopback.
//
//	server := discordtest.Start(t) // the settings are server.Config(), and the token is Token
//	server.Dispatch("MESSAGE_CREATE", server.Message(discordtest.Direct, "7", "hello"))
//	reply := server.WaitSent(1)[0].Text
//
// A frame that Discord would close the gateway for fails the test, and so does
// a request without a bot's User-Agent.
package discordtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/servertest"
)

// The one bot that a server knows, and its channels.
const (
	BotID = "4242"
	Token = "made-up-bot-token"
	// Confidential is part of each interaction's token.
	Confidential = "c0nfidential"

	Direct, Channel, Thread, OtherChannel = "10", "20", "21", "30"

	// The roles of the server "1": the one that Discord manages for the bot, another bot's, and an ordinary one.
	BotRole, OtherBotRole, Role = "51", "52", "53"
)

// Object is a JSON object.
type Object = map[string]any

var channels = map[string]Object{
	Direct:       {"id": Direct, "type": 1},
	Channel:      {"id": Channel, "type": 0, "guild_id": "1", "name": "general", "parent_id": "2"},
	Thread:       {"id": Thread, "type": 11, "guild_id": "1", "name": "a thread", "parent_id": Channel, "owner_id": "7"},
	OtherChannel: {"id": OtherChannel, "type": 0, "guild_id": "1", "name": "other", "parent_id": "2"},
}

var guild = Object{
	"id": "1", "name": "Test", "channels": []Object{channels[Channel], channels[OtherChannel]},
	"roles": []Object{
		{"id": "1", "name": "@everyone"},
		{"id": BotRole, "name": "My Bot", "managed": true, "tags": Object{"bot_id": BotID}},
		{"id": OtherBotRole, "name": "Other Bot", "managed": true, "tags": Object{"bot_id": "8"}},
		{"id": Role, "name": "staff", "tags": Object{"premium_subscriber": nil}},
	},
}

// Server is a running Discord. It is safe for concurrent use. The kinds of request are gateway, channel, roles, send,
// read, list, edit, delete, react, typing, command and answer.
type Server struct {
	servertest.Platform[*Request, Failure, Shown]

	serial   int
	messages map[string]Object
	nonces   map[string]string
	files    map[string][]byte
	tokens   map[string]string
	gateway
}

// Request is a request to the API.
type Request struct {
	*http.Request
	JSON Object
	File []byte
}

// Failure is a scripted answer to one request.
type Failure struct {
	Status, Code int
	Message      string
	RetryAfter   float64
	// ResetAfter, in seconds, makes the headers say that the rate limit is used up for that long.
	ResetAfter float64
	// AfterApplying carries the request out before it fails. With no Status, the connection closes with no
	// response.
	AfterApplying bool
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	s := &Server{serial: 1000, messages: map[string]Object{}, nonces: map[string]string{}, files: map[string][]byte{}, tokens: map[string]string{}}
	s.script = Script{HeartbeatMS: 41250, SessionsLeft: 1000}
	mux := http.NewServeMux()
	for name, route := range routes {
		mux.HandleFunc(route, func(w http.ResponseWriter, r *http.Request) { s.serve(name, w, r) })
	}
	mux.HandleFunc("GET /{gate}/{$}", s.serveGateway)
	mux.HandleFunc("GET /attachments/{id}/name", s.serveFile)
	s.Listen(t, mux)
	return s
}

// Config returns the settings that point a connection at this server.
func (s *Server) Config() Object {
	return Object{"api_base": s.URL + "/api/v10", "socket_base": "ws" + s.URL[4:], "files_base": s.URL}
}

func (s *Server) newID() string {
	s.serial++
	return strconv.Itoa(s.serial)
}

var botAgent = regexp.MustCompile(`^DiscordBot \(\S+, \S+\)`)

func (s *Server) serve(kind string, w http.ResponseWriter, r *http.Request) {
	if !botAgent.MatchString(r.UserAgent()) {
		s.T.Errorf("%q is not a bot's User-Agent", r.UserAgent())
	}
	request, rejection := read(r)
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.RecordLocked(kind, request)
	failure := s.NextFailureLocked(kind)
	var answer any
	if rejection.Status == 0 && (failure.Status == 0 || failure.AfterApplying) {
		answer, rejection = s.apply(kind, request)
	}
	if rejection.Status != 0 {
		failure = rejection
	}
	if failure.ResetAfter > 0 {
		w.Header().Set("X-RateLimit-Remaining", "0")
		w.Header().Set("X-RateLimit-Reset-After", fmt.Sprint(failure.ResetAfter))
	}
	switch {
	case failure.Status != 0:
		w.WriteHeader(failure.Status)
		answer = Object{"code": failure.Code, "message": failure.Message, "retry_after": failure.RetryAfter}
	case failure.AfterApplying:
		panic(http.ErrAbortHandler)
	case answer == nil:
		w.WriteHeader(http.StatusNoContent)
		return
	}
	_ = json.NewEncoder(w).Encode(answer)
}

// serveFile requires the URL signature of a message that was read again, and not the event's.
func (s *Server) serveFile(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "" {
		s.T.Error("the token was sent to the file server")
	}
	s.Mu.Lock()
	defer s.Mu.Unlock()
	data, found := s.files[r.PathValue("id")]
	if !found || r.URL.RawQuery != "hm=fresh&" {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	_, _ = w.Write(data)
}
