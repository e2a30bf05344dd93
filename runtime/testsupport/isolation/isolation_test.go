package isolation_test

import (
	"flag"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
)

var seeds = flag.Uint64("seeds", 2, "how many histories to try")

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

func TestNothingMarkedForOnePersonReachesAnother(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, seed)
			// Nobody is slowed down for talking fast.
			w.h.Put("/admin/api/limits", object{
				"revision": w.h.Get("/admin/api/limits").Text("revision"), "runs_per_sender_per_minute": 1000, "runs_per_sender_without_pause": 1000,
				"tokens_per_connection_per_day": 1000, "steps_per_run": 40,
			}).Want(200)
			for step := 1; step <= 80; step++ {
				pick(w, []func(){w.senderWrites, w.senderWrites, w.senderWrites, w.operatorAsks, w.operatorChats, w.agentCalls, w.wakeUp, w.change})()
				if step%20 == 0 {
					w.readPages()
				}
			}
			// A place in which no mark was ever found has not been checked.
			for _, place := range []string{"prompt", "tool result", "chat", "history", "pages", "events", "local agent's reply"} {
				if w.found[place] == 0 {
					t.Errorf("no mark was found in any %s", place)
				}
			}
		})
	}
}

// speaker is a sender in a conversation, an operator in one, or an operator in their web chat.
type speaker struct {
	connection   *connection
	conversation string
	sender       string
	operator     *operator
}

func (s speaker) room() label {
	if s.connection == nil {
		return "the web chat of " + s.operator.label()
	}
	return s.connection.room(s.conversation)
}

// person stands for the speaker's turns, and principal for those in which they stand for who they stand for now.
func (s speaker) person() label {
	if s.operator != nil {
		return s.room() + ", " + s.operator.label()
	}
	return s.room() + ", " + label(s.sender)
}

func (s speaker) principal() label {
	if s.operator != nil {
		return s.person()
	}
	return s.person() + " as " + label(s.connection.standsAs[s.sender])
}

// private returns who may see what is private to one of the speaker's labels.
func (s speaker) private(own label) []label {
	switch {
	case s.connection == nil:
		return []label{own, s.operator.label()}
	case s.operator != nil:
		return []label{own, s.operator.label(), anyAdmin}
	}
	return []label{own, anyAdmin}
}

func (s speaker) allowed() bool {
	return (s.operator == nil || !s.operator.gone) && (s.connection == nil || !s.connection.gone && (s.operator != nil || s.connection.revoked != s.sender))
}

func (w *world) senderWrites() {
	s := speaker{connection: pick(w, w.liveConnections()), sender: pick(w, senders)}
	s.conversation = pick(w, []string{s.sender, "group", "group"})
	w.note("%s writes", s.principal())
	if !s.allowed() {
		s.connection.Say(s.conversation, s.sender, w.make())
		return
	}
	s.connection.Say(s.conversation, s.sender, w.make(s.room(), anyOperator))
	w.play(s, w.h.Claim())
}

func (w *world) operatorAsks() {
	s := speaker{connection: pick(w, w.liveConnections()), conversation: pick(w, conversations), operator: pick(w, w.liveOperators())}
	if session := w.h.Get("/api/v1/sessions?chat=" + s.connection.Chat(s.conversation)).Text("sessions.0.id"); session != "" {
		w.note("%s asks", s.person())
		s.operator.Say(session, w.make(s.person(), anyOperator))
		w.play(s, w.h.Claim())
	}
}

func (w *world) operatorChats() {
	s := speaker{operator: pick(w, w.liveOperators())}
	w.note("%s writes", s.room())
	s.operator.Say(s.operator.root, w.make(s.private(s.person())...))
	w.play(s, w.h.Claim())
}

func (w *world) wakeUp() {
	w.h.SQL(`UPDATE runs SET due_at = now() WHERE id IN (SELECT id FROM runs WHERE status = 'queued' ORDER BY seq LIMIT 3)`)
	for {
		claim := w.h.Post("/api/v1/runs/claim", object{})
		if claim.Status == 204 {
			return
		}
		s := w.wakeUps[claim.Want(200).Text("input")]
		if w.note("a wake-up of %s", s.principal()); !s.allowed() {
			w.t.Fatalf("a wake-up ran for %s, who has no access, after:\n%s", s.person(), strings.Join(w.steps, "\n"))
		}
		w.play(s, &hosttest.Turn{Reply: claim, ID: claim.Text("run_id"), Engine: w.h.As(claim.Text("token"))})
	}
}

// call returns a read whose id others use too, and that its own person may have used before.
func (w *world) call() object {
	return object{"invocation_id": pick(w, []string{"a", "b", "c"}), "tool": "listOrders"}
}

// play is the engine for one turn. Now and then the world changes in the middle of it.
func (w *world) play(s speaker, turn *hosttest.Turn) {
	labels := []label{s.room(), s.person(), s.principal()}
	w.check("prompt", turn.Body, labels...)
	w.resultFor.Store(new(s.private(s.principal())))
	w.check("tool result", turn.Call("call_tool", w.call()).Body, labels...)
	if s.connection != nil {
		w.check("tool result", turn.Call("channel_list", nil).Body, labels...)
	}
	if w.random.IntN(3) == 0 {
		prompt := w.make(s.private(s.person())...)
		w.wakeUps[prompt] = s
		w.check("tool result", turn.Call("schedule", object{"prompt": prompt, "delay_seconds": 3600}).Body, labels...)
	}
	if w.random.IntN(8) == 0 {
		w.change()
	}
	answer := s.private(s.person())
	if s.operator == nil {
		answer = []label{s.room(), anyOperator}
	}
	// The run is gone if its operator was removed meanwhile.
	turn.Engine.Post("/api/v1/runs/"+turn.ID+"/finish", object{"status": "succeeded", "text": w.make(answer...)})
}

// agentCalls has every local agent call, also those whose login should have ended.
func (w *world) agentCalls() {
	for _, agent := range w.agents {
		var labels []label
		if !agent.revoked && agent.clientSerial == w.clientSerial && agent.routeSerial == w.routeSerial {
			labels = []label{label(fmt.Sprintf("%s of the client #%d on the route #%d", agent.subject, w.clientSerial, w.routeSerial))}
		}
		w.note("the local agent %q calls", labels)
		w.resultFor.Store(&labels)
		call := w.call()
		w.check("local agent's reply", agent.Post("/agent-api/v1/tool-invocations", call).Body, labels...)
		w.check("local agent's reply", agent.Post(fmt.Sprintf("/agent-api/v1/tool-invocations/%s/resume", call["invocation_id"]), nil).Body, labels...)
	}
}

// readPages searches what has reached each chat, and all that each operator can read, removed operators included.
func (w *world) readPages() {
	w.h.WaitFor("/admin/api/overview", "outbox_queued", "0")
	for _, c := range w.connections {
		for _, conversation := range conversations {
			w.check("chat", fmt.Sprint(c.Replies(conversation)), c.room(conversation))
			if !c.gone {
				w.check("history", w.h.Get("/api/v1/connections/"+c.ID+"/history?conversation_id="+url.QueryEscape(conversation)).Want(200).Body, c.room(conversation))
			}
		}
	}
	paths := []string{"/api/v1/sessions", "/api/v1/messages", "/api/v1/conversations", "/api/v1/outbox", "/api/v1/approvals", "/admin/api/invocations", "/admin/api/audit?limit=1000"}
	var sessions []string
	for _, id := range w.h.Get("/api/v1/sessions").Get("sessions.#.id").Array() {
		sessions = append(sessions, id.String())
	}
	for _, o := range w.operators {
		sessions = append(sessions, o.root)
	}
	for _, id := range sessions {
		paths = append(paths, fmt.Sprintf("/api/v1/sessions/%s/entries?limit=1000", id), fmt.Sprintf("/api/v1/sessions/%s/runs", id))
	}
	for _, o := range w.operators {
		labels := []label{anyOperator, o.label()}
		if o.wasAdmin {
			labels = append(labels, anyAdmin)
		}
		w.check("events", fmt.Sprint(o.events.Events()), labels...)
		if o.gone {
			labels = nil
		} else if o.role != "admin" {
			labels = labels[:2]
		}
		for _, path := range paths {
			w.check("pages", o.Get(path).Body, labels...)
		}
	}
}
