// Command discord is the connector for a Discord bot. docs/connectors/discord.md is its manual.
//
// Events arrive on the gateway, a WebSocket, and everything else is a request to the API (api.go). The session's
// sequence number commits with the messages, so a resume loses none and stores none twice. Start reading at open,
// and then socket.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"strconv"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/sdk"
	"github.com/bulkhead-host/bulkhead/guests/sdk/jsonapi"
)

func init() {
	sdk.Register(sdk.Connector{
		Open: open, Socket: socket, Timer: timer, Fetched: fetched,
		Render: render, Send: send, Action: act, Attachment: download, History: history,
	})
}

func main() {}

const (
	// maxResumes is how many resumes may fail before the connector starts a new session.
	maxResumes = 3
	// Discord resets the token of a bot that uses up its 1,000 sessions a day, so this many stay unused.
	spareSessions = 20
)

// session is stored durably, so that a restart or another replica can resume it.
type session struct {
	ID, Address string
	Seq         int64
	Bot         user
	// Resumes counts the attempts since Discord last accepted the session.
	Resumes int
}

var savedSession = sdk.Entry[session]{Key: "session"}

func open(c *sdk.Call, _ sdk.Open) error {
	// This request comes before a resume too, so that a network outage fails here and does not count towards
	// maxResumes.
	var gateway struct {
		URL   string
		Limit struct {
			Remaining int
			ResetMS   int64 `json:"reset_after"`
		} `json:"session_start_limit"`
	}
	if err := call(c, "GET", "/gateway/bot", nil, &gateway); err != nil {
		return err
	}
	s := savedSession.Get(c)
	// Only this bot can resume the session. Another's token gets a new one, whose READY names its own account.
	if s.Bot.ID != "" {
		c.Account(s.Bot.ID)
	}
	if s.Resumes++; s.ID == "" || s.Resumes > maxResumes {
		if gateway.Limit.Remaining <= spareSessions {
			return sdk.RetryAfter(time.Duration(gateway.Limit.ResetMS)*time.Millisecond,
				"the bot has nearly used up today's sessions, and waits so that Discord does not reset its token")
		}
		s = session{Address: gateway.URL}
	}
	savedSession.Set(c, s)
	target := sdk.Target{Endpoint: "gateway", Query: "v=10&encoding=json"}
	if address, err := url.Parse(s.Address); err == nil {
		target.Host, target.Path = address.Hostname(), address.EscapedPath()
	}
	c.OpenSocket(target)
	c.SetTimer(readyTimer, time.Minute)
	c.Starting("Connecting to the gateway.")
	return nil
}

const readyTimer, heartbeatTimer = "ready", "beat"

// timer sends heartbeats. It ends a dead attempt with an error, which drops the socket without a close code, so
// that the session stays valid.
func timer(c *sdk.Call, id string) error {
	h := heartbeatState.Get(c)
	switch {
	case id == readyTimer:
		return errors.New("the gateway did not start a session within a minute")
	case h.Unanswered:
		return errors.New("the gateway stopped answering heartbeats")
	}
	h.Unanswered = true
	heartbeatState.Set(c, h)
	c.SetTimer(heartbeatTimer, h.Interval)
	sendHeartbeat(c)
	return nil
}

const (
	opDispatch       = 0
	opHeartbeat      = 1
	opIdentify       = 2
	opResume         = 6
	opReconnect      = 7
	opInvalidSession = 9
	opHello          = 10
	opAck            = 11

	// intents subscribes to GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES and MESSAGE_CONTENT.
	intents = 1<<0 | 1<<9 | 1<<12 | 1<<15
)

// heartbeat is stored in volatile state, since a missed heartbeat must not count against the next socket.
type heartbeat struct {
	Interval   time.Duration
	Unanswered bool
}

var heartbeatState = sdk.Entry[heartbeat]{Key: "heartbeat", Volatile: true}

type frame struct {
	Op   int             `json:"op"`
	Data json.RawMessage `json:"d"`
	Seq  int64           `json:"s"`
	Type string          `json:"t"`
}

func write(c *sdk.Call, op int, data any) {
	c.Write(string(jsonapi.Encode(object{"op": op, "d": data})))
}

func sendHeartbeat(c *sdk.Call) {
	if seq := savedSession.Get(c).Seq; seq != 0 {
		write(c, opHeartbeat, seq)
	} else {
		write(c, opHeartbeat, nil)
	}
}

func socket(c *sdk.Call, event sdk.SocketEvent) error {
	switch event.Event {
	case sdk.SocketClosed:
		return closed(c, event.Code)
	case sdk.SocketSkipped:
		fmt.Println("skipped an event:", event.Error)
		seq, _ := strconv.ParseInt(jsonapi.Field(event.Data, "s"), 10, 64) // without it, the next event advances Seq
		return dispatch(c, frame{Seq: seq})
	case sdk.SocketMessage:
		var f frame
		if jsonapi.DecodeOrSkip(event.Data, &f, "a frame") {
			return handleFrame(c, f)
		}
	}
	return nil
}

func handleFrame(c *sdk.Call, f frame) error {
	switch f.Op {
	case opHello:
		return hello(c, f.Data)
	case opHeartbeat:
		sendHeartbeat(c)
	case opReconnect:
		return errors.New("reconnecting, as Discord asked")
	case opInvalidSession:
		if string(f.Data) == "true" {
			return errors.New("reconnecting, as Discord asked")
		}
		fmt.Println("Discord ended the session; messages sent before the next one starts will not arrive")
		savedSession.Delete(c)
		c.CloseSocket(1000)
	case opAck, opDispatch:
		// An event counts as an ack, since the real ack may be queued behind many events.
		if h := heartbeatState.Get(c); h.Unanswered {
			heartbeatState.Set(c, heartbeat{Interval: h.Interval})
		}
		if f.Op == opDispatch {
			return dispatch(c, f)
		}
	}
	return nil
}

// hello starts the heartbeat and signs in. The host adds the token.
func hello(c *sdk.Call, data []byte) error {
	var greeting struct {
		Interval float64 `json:"heartbeat_interval"`
	}
	if json.Unmarshal(data, &greeting) != nil || greeting.Interval < 1 {
		return errors.New("the gateway's hello names no heartbeat interval")
	}
	interval := time.Duration(greeting.Interval) * time.Millisecond
	heartbeatState.Set(c, heartbeat{Interval: interval})
	c.SetTimer(heartbeatTimer, rand.N(interval))
	if s := savedSession.Get(c); s.ID != "" {
		write(c, opResume, object{"session_id": s.ID, "seq": s.Seq})
	} else {
		write(c, opIdentify, object{"intents": intents, "properties": object{"os": "wasi", "browser": "bulkhead", "device": "bulkhead"}})
	}
	return nil
}

func dispatch(c *sdk.Call, f frame) (err error) {
	s := savedSession.Get(c)
	switch f.Type {
	case "READY":
		var ready struct {
			ID          string `json:"session_id"`
			Address     string `json:"resume_gateway_url"`
			User        user
			Application struct{ ID string }
		}
		if err := json.Unmarshal(f.Data, &ready); err != nil {
			return fmt.Errorf("the start of the session cannot be read: %w", err)
		}
		s = session{ID: ready.ID, Address: ready.Address, Bot: ready.User}
		c.Account(s.Bot.ID)
		registerCommand(c, ready.Application.ID)
		fallthrough
	case "RESUMED":
		s.Resumes = 0
		c.ClearTimer(readyTimer)
		c.Running("Connected as " + s.Bot.Username + ".")
	case "MESSAGE_CREATE":
		err = receive(c, s.Bot, f.Data)
	case "INTERACTION_CREATE":
		receiveInteraction(c, f.Data)
	case "GUILD_CREATE", "GUILD_DELETE", "GUILD_ROLE_CREATE", "GUILD_ROLE_UPDATE", "GUILD_ROLE_DELETE", "CHANNEL_CREATE", "CHANNEL_UPDATE", "CHANNEL_DELETE":
		followServer(c, s.Bot, f.Type, f.Data)
	}
	s.Seq = max(s.Seq, f.Seq)
	savedSession.Set(c, s)
	return err
}

func closed(c *sdk.Call, code int) error {
	switch code {
	case 4004:
		return sdk.Permanent(badToken)
	case 4014:
		return sdk.Permanent("the bot may not read messages; turn on Message Content Intent on its Bot page, and save the connection again")
	case 4011:
		return sdk.Permanent("the bot is in too many servers for one connection, and sharding is not supported")
	case 4010, 4012, 4013:
		return sdk.Permanent("Discord no longer accepts this version of the connector (close code %d); upgrade it", code)
	case 4007, 4009:
		savedSession.Delete(c)
	}
	return nil
}
