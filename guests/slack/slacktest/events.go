package slacktest

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"
)

// Payload is something that Slack sends to an app, by socket or by webhook.
type Payload struct {
	// Kind is the type of its envelope.
	Kind string
	Body Object
}

const responseURL = "https://hooks.example/actions/T1/1/" + Confidential

// Message returns a message event with a new timestamp. A channel that starts with D is a direct chat.
func (s *Server) Message(channel, user, text string) Object {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	_, ts := s.next()
	kind := "channel"
	if strings.HasPrefix(channel, "D") {
		kind = "im"
	}
	escaped := strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;").Replace(text)
	return Object{"type": "message", "channel": channel, "channel_type": kind, "user": user, "ts": ts, "text": escaped}
}

// Share returns the attachment with which Slack forwards a message. The text is mrkdwn.
func Share(author, text string) Object {
	return Object{
		"is_share": true, "is_msg_unfurl": true, "author_id": "U9", "author_name": author, "author_subname": author, "channel_id": "C9",
		"ts": "1600000000.000100", "text": text, "fallback": "[September 13th, 2020] " + author + ": " + text,
		"from_url": "https://test.example/archives/C9/p1600000000000100",
	}
}

// Event wraps an event, with a new event id.
func Event(event Object) Payload {
	return Payload{"events_api", Object{"token": Confidential, "type": "event_callback", "event_id": "Ev" + rand.Text(), "event": event}}
}

// Command is a use of the app's slash command.
func Command(channel, user, text string) Payload {
	return Payload{"slash_commands", Object{
		"token": Confidential, "command": "/bulkhead", "text": text, "channel_id": channel, "user_id": user,
		"trigger_id": rand.Text(), "response_url": responseURL,
	}}
}

// Click is a click on a button of a message, by its label.
func (s *Server) Click(message Shown, user, label string) Payload {
	s.T.Helper()
	s.Mu.Lock()
	defer s.Mu.Unlock()
	button := message.Buttons[label]
	if button == nil {
		s.T.Fatalf("the message has no button %q", label)
	}
	_, ts := s.next()
	return Payload{"interactive", Object{
		"token": Confidential, "type": "block_actions", "response_url": responseURL,
		"user": Object{"id": user}, "channel": Object{"id": message.Channel}, "message": Object{"ts": message.TS, "thread_ts": message.Thread},
		"actions": []Object{{"type": "button", "action_id": button["action_id"], "value": button["value"], "action_ts": ts}},
	}}
}

// Request returns the payload as a signed webhook.
func (p Payload) Request(address string) *http.Request {
	encoded, _ := json.Marshal(p.Body) // it holds plain values
	body, mediaType := string(encoded), "application/x-www-form-urlencoded"
	switch p.Kind {
	case "interactive":
		body = url.Values{"payload": {body}}.Encode()
	case "slash_commands":
		form := url.Values{}
		for name := range p.Body {
			form.Set(name, text(p.Body, name))
		}
		body = form.Encode()
	default:
		mediaType = "application/json"
	}
	now, mac := fmt.Sprint(time.Now().Unix()), hmac.New(sha256.New, []byte(SigningSecret))
	mac.Write([]byte("v0:" + now + ":" + body))
	r := httptest.NewRequest(http.MethodPost, address, strings.NewReader(body))
	r.Header.Set("Content-Type", mediaType)
	r.Header.Set("X-Slack-Request-Timestamp", now)
	r.Header.Set("X-Slack-Signature", fmt.Sprintf("v0=%x", mac.Sum(nil)))
	return r
}

// Push sends a payload on the socket, and again on each new one until it is acknowledged.
func (s *Server) Push(p Payload) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.push(p)
}

func (s *Server) push(p Payload) {
	if event, ok := p.Body["event"].(Object); ok {
		s.remember(event)
	}
	envelope := Object{"envelope_id": rand.Text(), "type": p.Kind, "payload": p.Body}
	s.unacknowledged = append(s.unacknowledged, envelope)
	s.write(envelope)
}

func (s *Server) write(frame Object) {
	encoded, _ := json.Marshal(frame) // it holds plain values
	s.WriteLocked(encoded)
}

// Greet makes a frame the first and only one of the next socket, in place of hello.
func (s *Server) Greet(frame Object) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.greetings = append(s.greetings, frame)
}

// Sockets counts the sockets that were opened.
func (s *Server) Sockets() int {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return s.sockets
}

// Unacknowledged counts the payloads that are not acknowledged.
func (s *Server) Unacknowledged() int {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return len(s.unacknowledged)
}

// WaitAcknowledged waits until every payload so far is acknowledged.
func (s *Server) WaitAcknowledged() {
	s.T.Helper()
	s.Await("every envelope is acknowledged", func() bool { return len(s.unacknowledged) == 0 })
}

func (s *Server) serveSocket(w http.ResponseWriter, r *http.Request) {
	conn := s.accept(w, r)
	if conn == nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // it fails only when already closed
	for {
		_, data, err := conn.Read(s.Context)
		if err != nil {
			return
		}
		var ack map[string]string
		if json.Unmarshal(data, &ack) != nil || len(ack) != 1 || ack["envelope_id"] == "" {
			s.T.Errorf("the frame %s is not an acknowledgement", data)
		}
		s.Mu.Lock()
		s.unacknowledged = slices.DeleteFunc(s.unacknowledged, func(envelope Object) bool { return envelope["envelope_id"] == ack["envelope_id"] })
		s.Mu.Unlock()
	}
}

func (s *Server) accept(w http.ResponseWriter, r *http.Request) *websocket.Conn {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	ticket := r.URL.Query().Get("ticket")
	if !s.tickets[ticket] || r.URL.Query().Get("app_id") != "A1" {
		w.WriteHeader(http.StatusUnauthorized)
		return nil
	}
	delete(s.tickets, ticket)
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return nil
	}
	s.Socket = conn
	s.sockets++
	if len(s.greetings) > 0 {
		s.write(s.greetings[0])
		s.greetings, s.Socket = s.greetings[1:], nil
		return conn
	}
	s.write(Object{"type": "hello", "num_connections": 1})
	for _, envelope := range s.unacknowledged {
		s.write(envelope)
	}
	return conn
}
