package chaos

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/session"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// The agent has two bots of its own. The busy one may get questions faster than a loaded machine answers them, so the turns
// that a fault must hit go to the quiet one.
const (
	busyBot = bots + iota
	quietBot
)

// Each of the agent's chats has an id from firstChat up, and at most one question that acts.
const firstChat = 1000

// thinking is how long the model takes over an answer, so that faults find turns in progress.
const thinking = time.Second

// question is a message to the agent. One that acts makes the model set a reminder before it answers.
type question struct {
	text string
	acts bool
}

var questionPattern = regexp.MustCompile(`(asked|stranded) \d+ (acts|reads|talks)`)

// agent asks the questions, and plays the model.
type agent struct {
	mu sync.Mutex
	// asked has each chat's questions, in order.
	asked map[string][]question
	// stalls has, by text, the questions whose answers wait until the channel is closed. reached has those that have come that far.
	stalls  map[string]chan struct{}
	reached map[string]bool
}

func (d *deployment) startAgent(r *replica) {
	d.agent = &agent{asked: map[string][]question{}, stalls: map[string]chan struct{}{}, reached: map[string]bool{}}
	r.StartModel("openai").Respond(d.agent.respond)
	limits := r.Get("/admin/api/limits").Want(200).Get("@this").Value().(object)
	limits["tokens_per_connection_per_day"] = 1_000_000_000
	r.Put("/admin/api/limits", limits).Want(200)
	r.Connect("agent-busy", d.botConnection(busyBot, true))
	r.Connect("agent-quiet", d.botConnection(quietBot, true))
}

// respond answers every question since the last answer, as one turn may have several.
func (a *agent) respond(r modeltest.Request) modeltest.Step {
	var open []string
	for _, m := range r.Messages {
		if m.Role == "assistant" && len(m.Calls) == 0 {
			open = nil
		}
		for _, found := range questionPattern.FindAllString(m.Text, -1) {
			if m.Role == "user" && !slices.Contains(open, found) {
				open = append(open, found)
			}
		}
	}
	text, called := strings.Join(open, ", "), r.Last().Role == "tool"
	switch {
	case strings.Contains(text, "acts") && !called:
		return modeltest.Call("schedule", `{"prompt": "later", "delay_seconds": 86400}`)
	case strings.Contains(text, "reads") && !called:
		return modeltest.Call("list_files", `{}`)
	}
	a.mu.Lock()
	stall := a.stalls[text]
	a.reached[text] = true
	a.mu.Unlock()
	ready := time.After(thinking)
	if stall != nil {
		ready = nil
	}
	select {
	case <-ready:
	case <-stall:
	case <-r.Done:
	}
	return modeltest.Say(answerTo(text))
}

func (d *deployment) ask(bot, chat int, text string) {
	d.agent.mu.Lock()
	defer d.agent.mu.Unlock()
	d.agent.asked[fmt.Sprint(chat)] = append(d.agent.asked[fmt.Sprint(chat)], question{text, strings.HasSuffix(text, "acts")})
	d.platform.push(token(bot), chat, text)
}

// askQuestions spreads questions evenly over the duration. Each chat asks three in a row, so that its turns queue up.
func (d *deployment) askQuestions(ctx context.Context, total int, duration time.Duration) {
	for n, began := 0, time.Now(); n < total && ctx.Err() == nil; n++ {
		time.Sleep(time.Until(began.Add(duration * time.Duration(n) / time.Duration(total))))
		d.ask(busyBot, firstChat+n/3, fmt.Sprint("asked ", n, " ", []string{"reads", "acts", "talks"}[(n+n/3)%3]))
	}
}

// strandTurn waits until the connections are spread, and then until a new turn has made its tool call and waits for the model.
// It returns the replica that runs the turn, which a fault then hits. The model answers once release is called.
func (d *deployment) strandTurn(kind string) (_ int, _ *replica, release func()) {
	d.pickReplica()
	stall := make(chan struct{})
	d.agent.mu.Lock()
	n := len(d.agent.stalls)
	chat, text := 1000*firstChat+n, fmt.Sprint("stranded ", n, " ", kind)
	d.agent.stalls[text] = stall
	d.agent.mu.Unlock()
	d.ask(quietBot, chat, text)
	var i int
	testenv.Eventually(d.t, "the turn waits for the model", func() bool {
		d.agent.mu.Lock()
		reached := d.agent.reached[text]
		d.agent.mu.Unlock()
		var name string
		if !reached || d.db.Get(&name, `
			SELECT name FROM runs JOIN replicas ON replicas.id = replica JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat
			WHERE conversation_id = $1 AND status = 'running'`, fmt.Sprint(chat)) != nil {
			return false
		}
		i = slices.IndexFunc(d.replicas, func(r *replica) bool { return strings.HasSuffix(name, fmt.Sprint(":", r.port)) })
		return i >= 0
	})
	return i, d.replica(i), sync.OnceFunc(func() { close(stall) })
}

// agentIdleSQL holds once every stored message has been dispatched, and no turn runs or is due.
const agentIdleSQL = `(SELECT after FROM agent_cursor) >= (SELECT max(id) FROM inbox) AND NOT EXISTS (SELECT FROM backlog)
	AND NOT EXISTS (SELECT FROM runs WHERE status = 'running' OR status = 'queued' AND origin <> 'background')`

// chats returns what each of the agent's chats asked, and what came of it.
func (d *deployment) chats() (chats []chat) {
	var replies []struct {
		Chat string
		reply
	}
	var reminders []string
	var interrupted, repeated int
	testenv.Check(d.t,
		d.db.Select(&replies, `
			SELECT conversation_id AS chat, text, status, author = $1 AS notice FROM outbox WHERE connection LIKE 'agent-%' AND action = '' ORDER BY id`, session.ByHost),
		d.db.Select(&reminders, `SELECT conversation_id FROM runs JOIN sessions s ON s.id = session JOIN chats c ON c.id = chat WHERE origin = 'background'`),
		d.db.QueryRow(`SELECT count(*), count(*) FILTER (WHERE repeated_as <> '') FROM runs WHERE status = 'interrupted'`).Scan(&interrupted, &repeated))
	byChat, acts, questions, notices := map[string][]reply{}, count(reminders), 0, 0
	for _, r := range replies {
		if byChat[r.Chat] = append(byChat[r.Chat], r.reply); r.Notice {
			notices++
		}
	}
	d.platform.locked(func() {
		for id, asked := range d.agent.asked {
			chats, questions = append(chats, chat{asked: asked, replies: byChat[id], heard: d.platform.heard[id], acts: acts[id]}), questions+len(asked)
		}
	})
	d.t.Logf("%d questions, %d answers, %d notices, %d reminders set; %d turns interrupted, of which %d ran again",
		questions, len(replies)-notices, notices, len(reminders), interrupted, repeated)
	if interrupted == 0 || len(reminders) == 0 {
		d.t.Error("too little happened to the agent for the history to mean anything")
	}
	return chats
}
