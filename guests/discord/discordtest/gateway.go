package discordtest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/coder/websocket"
)

// Script says how the gateway behaves from now on.
type Script struct {
	HeartbeatMS, SessionsLeft int
	// WithheldAcks is how many heartbeats go unanswered.
	WithheldAcks int
	// DropResumes cuts the socket at each resume, with no close code.
	DropResumes bool
}

// Frame is a heartbeat, identify or resume that the gateway was sent.
type Frame struct {
	Op, Seq int
	At      time.Time
}

// gateway has one session at a time, with every event since it began.
type gateway struct {
	script  Script
	live    bool // the current socket has signed in
	session string
	events  [][]byte
	frames  []Frame
}

// SetScript changes the script.
func (s *Server) SetScript(change func(*Script)) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	change(&s.script)
}

// Frames returns the frames so far that have one of the ops.
func (s *Server) Frames(ops ...int) []Frame {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.frames), func(f Frame) bool { return !slices.Contains(ops, f.Op) })
}

// Dispatch adds an event to the session. If no socket is connected, the next resume replays it.
func (s *Server) Dispatch(kind string, data Object) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	s.dispatch(kind, data)
}

func (s *Server) dispatch(kind string, data Object) {
	if kind == "MESSAGE_CREATE" {
		s.remember(data)
	}
	encoded, _ := json.Marshal(data) // it holds plain values
	event := fmt.Appendf(nil, `{"t":%q,"s":%d,"op":0,"d":%s}`, kind, len(s.events)+1, encoded)
	if s.events = append(s.events, event); s.live {
		s.WriteLocked(event)
	}
}

func (s *Server) serveGateway(w http.ResponseWriter, r *http.Request) {
	if r.URL.RawQuery != "v=10&encoding=json" {
		s.T.Errorf("the gateway was opened with %q", r.URL.RawQuery)
	}
	conn, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer conn.CloseNow() //nolint:errcheck // it fails only when already closed
	s.Mu.Lock()
	s.Socket, s.live = conn, false
	s.WriteLocked(fmt.Appendf(nil, `{"op":10,"d":{"heartbeat_interval":%d}}`, s.script.HeartbeatMS))
	s.Mu.Unlock()
	for open := true; open; {
		_, data, err := conn.Read(s.Context)
		s.Mu.Lock()
		if code := websocket.CloseStatus(err); s.Socket == conn && (code == websocket.StatusNormalClosure || code == websocket.StatusGoingAway) {
			s.session = ""
		}
		open = err == nil && s.Socket == conn && s.handleFrame(r.PathValue("gate"), data)
		s.Mu.Unlock()
	}
}

// handleFrame handles a frame, and reports whether the socket stays open.
func (s *Server) handleFrame(gate string, data []byte) bool {
	var f struct {
		Op int
		D  json.RawMessage
	}
	var d struct {
		Token        string
		Session      string `json:"session_id"`
		Seq, Intents int
		Properties   struct{ OS, Browser, Device string }
	}
	err := json.Unmarshal(data, &f)
	if f.Op == 1 {
		err = json.Unmarshal(f.D, &d.Seq)
	} else if err == nil {
		err = json.Unmarshal(f.D, &d)
	}
	s.frames = append(s.frames, Frame{f.Op, d.Seq, time.Now()})
	const needed = 1<<9 | 1<<12 | 1<<15
	signsIn := err == nil && len(data) <= 4096 && d.Token == Token && !s.live
	switch {
	case f.Op == 1 && err == nil && d.Seq <= len(s.events):
		if s.script.WithheldAcks--; s.script.WithheldAcks < 0 {
			s.WriteLocked([]byte(`{"op":11}`))
		}
	case f.Op == 2 && signsIn && gate == "first" && d.Intents&needed == needed && d.Properties.OS != "":
		s.session, s.events, s.live = s.newID(), nil, true
		s.dispatch("READY", Object{
			"session_id": s.session, "resume_gateway_url": "ws" + s.URL[4:] + "/resume/", "user": person(BotID), "application": Object{"id": BotID},
		})
		// Only a new session is told of its servers.
		s.dispatch("GUILD_CREATE", guild)
	case f.Op == 6 && signsIn && gate == "resume":
		return s.resume(d.Session, d.Seq)
	default:
		s.T.Errorf("the gateway at /%s does not accept the frame %s", gate, data)
		return false
	}
	return true
}

func (s *Server) resume(session string, seq int) bool {
	switch {
	case s.script.DropResumes:
		return false
	case session != s.session || seq > len(s.events):
		s.WriteLocked([]byte(`{"op":9,"d":false}`))
	default:
		for _, event := range s.events[seq:] {
			s.WriteLocked(event)
		}
		s.live = true
		s.dispatch("RESUMED", Object{})
	}
	return true
}

func person(id string) Object { return Object{"id": id, "username": "user" + id, "bot": id == BotID} }

// Message returns a message with a new id, for MESSAGE_CREATE.
func (s *Server) Message(channel, userID, content string) Object {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	return s.message(channel, userID, content)
}

func (s *Server) message(channel, userID, content string) Object {
	id := s.newID()
	s.messages[id] = Object{"id": id, "channel_id": channel}
	m := Object{"id": id, "type": 0, "channel_id": channel, "author": person(userID), "content": content, "timestamp": time.Now()}
	if channel != Direct {
		m["guild_id"] = "1"
	}
	return m
}

// Attach adds a file to a message. The address in the event has already expired.
func (s *Server) Attach(message Object, name string, data []byte) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	id := s.newID()
	s.files[id] = data
	message["attachments"] = []Object{{"id": id, "filename": name, "size": len(data), "url": s.URL + "/attachments/" + id + "/name?hm=expired&"}}
	s.remember(message)
}

// Click dispatches a click on a button of a message, by its label.
func (s *Server) Click(message Shown, userID, label string) {
	s.T.Helper()
	if message.Buttons[label] == "" {
		s.T.Fatalf("the message has no button %q", label)
	}
	s.interact(message.Channel, userID, Object{"type": 3, "message": Object{"id": message.ID}, "data": Object{"custom_id": message.Buttons[label]}})
}

// Command dispatches a use of the bot's slash command.
func (s *Server) Command(channel, userID, text string) {
	s.interact(channel, userID, Object{"type": 2, "data": Object{"name": "bulkhead", "options": []Object{{"name": "text", "type": 3, "value": text}}}})
}

func (s *Server) interact(channel, userID string, interaction Object) {
	s.Mu.Lock()
	defer s.Mu.Unlock()
	id := s.newID()
	s.tokens[id] = Confidential + id
	interaction["id"], interaction["token"], interaction["channel"] = id, s.tokens[id], channels[channel]
	if channel == Direct {
		interaction["user"] = person(userID)
	} else {
		interaction["guild_id"], interaction["member"] = "1", Object{"user": person(userID)}
	}
	s.dispatch("INTERACTION_CREATE", interaction)
}
