// Package slacktest is a strict stand-in for Slack's Web API and Socket Mode, on loopback.
//
//	server := slacktest.Start(t) // the settings are server.Config() and Secrets()
//	server.Push(slacktest.Event(server.Message("D1", "U1", "hello")))
//	reply := server.WaitShown(1)[0].Text
//
// It rejects a wrong token, an argument that the method does not have, a ticket that is used twice, and invalid
// blocks.
package slacktest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/coder/websocket"

	"github.com/bulkhead-host/bulkhead/guests/internal/servertest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// The one app that a server knows.
const (
	BotID         = "U0BOT"
	BotToken      = "made-up-bot-token"
	AppToken      = "made-up-app-token"
	SigningSecret = "made-up-signing-secret"
	// Confidential is part of each ticket, response_url and verification token.
	Confidential = "c0nfidential"
)

// Object is a JSON object.
type Object = map[string]any

// Server is a running Slack. It is safe for concurrent use.
type Server struct {
	URL string

	t        testing.TB
	handlers *servertest.Sockets
	mu       sync.Mutex
	serial   int
	failures map[string][]Failure
	requests map[string][]Object
	shown    []Shown
	files    map[string]*file

	tickets        map[string]bool
	greetings      []Object
	conn           *websocket.Conn
	sockets        int
	unacknowledged []Object
}

type file struct {
	name, mediaType string
	size            int
	data            []byte
}

// Failure is a scripted answer to one request.
type Failure struct {
	Error string
	// Status defaults to 200. If it is set for a download, the response is a sign-in page.
	Status, RetryAfter int
	// Drop carries the request out, and then closes the connection with no answer.
	Drop bool
}

// Start runs a server until the test ends.
func Start(t testing.TB) *Server {
	s := &Server{t: t, failures: map[string][]Failure{}, requests: map[string][]Object{}, files: map[string]*file{}, tickets: map[string]bool{}}
	s.handlers = servertest.NewSockets()
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/{method}", s.serveMethod)
	mux.HandleFunc("GET /link/", s.handlers.Track(s.serveSocket))
	mux.HandleFunc("GET /files-pri/{id}/name", s.serveDownload)
	mux.HandleFunc("POST /upload/v1/{id}", s.serveUpload)
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		server.Close()
		s.handlers.Close()
	})
	s.URL = server.URL
	return s
}

// Config returns the settings that point a connection at this server, in socket mode.
func (s *Server) Config() Object {
	return Object{"api_base": s.URL + "/api", "socket_base": "ws" + s.URL[4:], "files_base": s.URL}
}

// Secrets returns the app's secrets.
func Secrets() map[string]string {
	return map[string]string{"bot_token": BotToken, "app_token": AppToken, "signing_secret": SigningSecret}
}

// Fail scripts the answers to the next requests for a method, or for "download", one each.
func (s *Server) Fail(method string, failures ...Failure) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[method] = append(s.failures[method], failures...)
}

func (s *Server) nextFailure(method string) (failure Failure) {
	if script := s.failures[method]; len(script) > 0 {
		failure, s.failures[method] = script[0], script[1:]
	}
	return failure
}

// Requests returns the arguments of each call of a method so far.
func (s *Server) Requests(method string) []Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests[method])
}

// WaitShown returns the bot's messages, files and edits, once there are at least count.
func (s *Server) WaitShown(count int) (shown []Shown) {
	s.t.Helper()
	s.await("the bot has sent enough", func() bool {
		shown = slices.Clone(s.shown)
		return len(shown) >= count
	})
	return shown
}

func (s *Server) await(what string, condition func() bool) {
	s.t.Helper()
	testenv.Eventually(s.t, what, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return condition()
	})
}

func (s *Server) serveMethod(w http.ResponseWriter, r *http.Request) {
	method := r.PathValue("method")
	params, errorCode := readArguments(method, r)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests[method] = append(s.requests[method], params)
	failure, answer := s.nextFailure(method), Object{}
	if errorCode != "" {
		failure = Failure{Error: errorCode}
	} else if method == "auth.test" && bearer(r) == AppToken {
		answer = Object{"app_name": "Test", "app_id": "A1"}
	} else if failure.Error == "" {
		answer, failure.Error = s.apply(method, params)
	}
	if failure.Drop {
		panic(http.ErrAbortHandler)
	}
	if answer["ok"] = true; failure.Error != "" {
		answer = Object{"ok": false, "error": failure.Error}
	}
	if failure.RetryAfter != 0 {
		w.Header().Set("Retry-After", strconv.Itoa(failure.RetryAfter))
	}
	w.WriteHeader(max(failure.Status, http.StatusOK))
	_ = json.NewEncoder(w).Encode(answer)
}

func (s *Server) serveDownload(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f, failure := s.files[r.PathValue("id")], s.nextFailure("download")
	if f == nil || failure.Status != 0 || bearer(r) != BotToken {
		w.Header().Set("Location", s.URL+"/signin")
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(max(failure.Status, http.StatusOK))
		_, _ = io.WriteString(w, "<!DOCTYPE html><title>Sign in</title>")
		return
	}
	w.Header().Set("Content-Type", f.mediaType)
	_, _ = w.Write(f.data)
}

func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	f := s.files[r.PathValue("id")]
	if err != nil || f == nil || len(data) != f.size || strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	f.data = data
}
