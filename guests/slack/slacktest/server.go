// Package slacktest is a strict stand-in for Slack's Web API and Socket Mode, on loopback.
//
//	server := slacktest.Start(t) // the settings are server.Config() and Secrets()
//	server.Push(slacktest.Event(server.Message("D1", "U1", "hello")))
//	reply := server.WaitSent(1)[0].Text
//
// It rejects a wrong token, an argument that the method does not have, a ticket that is used twice, and invalid
// blocks. Like Slack, it serves a PDF only at its url_private_download.
package slacktest

import (
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/internal/servertest"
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

// Server is a running Slack. It is safe for concurrent use. The kind of a request is its method, and its arguments
// are recorded. Fail also accepts the kind "download".
type Server struct {
	servertest.Platform[Object, Failure, Shown]

	serial int
	files  map[string]*file
	// history has each channel's messages, oldest first.
	history   map[string][]Object
	pageLimit int

	tickets        map[string]bool
	greetings      []Object
	sockets        int
	unacknowledged []Object
}

type file struct {
	name, mediaType string
	size            int
	data            []byte
	// fields are added to the file's description.
	fields Object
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
	s := &Server{files: map[string]*file{}, history: map[string][]Object{}, tickets: map[string]bool{}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /api/{method}", s.serveMethod)
	mux.HandleFunc("GET /api/{method}", s.serveMethod)
	mux.HandleFunc("GET /link/", s.serveSocket)
	mux.HandleFunc("GET /files-pri/{id}/name", s.serveDownload)
	mux.HandleFunc("GET /files-pri/{id}/download/name", s.serveDownload)
	mux.HandleFunc("POST /upload/v1/{id}", s.serveUpload)
	s.Listen(t, mux)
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

func (s *Server) serveMethod(w http.ResponseWriter, r *http.Request) {
	method := r.PathValue("method")
	params, errorCode := readArguments(method, r)
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.RecordLocked(method, params)
	failure, answer := s.NextFailureLocked(method), Object{}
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
	s.Mu.Lock()
	defer s.Mu.Unlock()
	f, failure := s.files[r.PathValue("id")], s.NextFailureLocked("download")
	if f != nil && f.mediaType == "application/pdf" && !strings.Contains(r.URL.Path, "/download/") {
		failure.Status = http.StatusFound
	}
	if f == nil || failure.Status != 0 || bearer(r) != BotToken {
		w.Header().Set("Location", s.URL+"/signin")
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(max(failure.Status, http.StatusOK))
		_, _ = io.WriteString(w, "<!DOCTYPE html><title>Sign in</title>")
		return
	}
	// A canvas is served as HTML.
	w.Header().Set("Content-Type", strings.Replace(f.mediaType, "application/vnd.slack-docs", "text/html", 1))
	_, _ = w.Write(f.data)
}

func (s *Server) serveUpload(w http.ResponseWriter, r *http.Request) {
	data, err := io.ReadAll(r.Body)
	s.Mu.Lock()
	defer s.Mu.Unlock()
	f := s.files[r.PathValue("id")]
	if err != nil || f == nil || len(data) != f.size || strings.HasPrefix(r.Header.Get("Content-Type"), "multipart/") {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	f.data = data
}
