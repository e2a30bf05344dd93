package agent_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/guests/telegram/telegramtest"
	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/modeltest"
)

func startProgram(t *testing.T, env []string, program string, args ...string) {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Env = append(env, "PATH="+os.Getenv("PATH"), "HOME="+os.Getenv("HOME"))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
}

func withModel(t *testing.T, provider string) (*hosttest.Host, *hosttest.Bot, *modeltest.Server) {
	t.Parallel()
	h := hosttest.Start(t)
	return h, h.OpenBot("bot", automatic), h.StartModel(provider)
}

func setLimits(h *hosttest.Host, changes object) {
	limits := h.Get("/admin/api/limits").Get("@this").Value().(object)
	maps.Copy(limits, changes)
	h.Put("/admin/api/limits", limits).Want(200)
}

func TestBothEnginesSurviveWhatModelsDo(t *testing.T) {
	for _, provider := range []string{"anthropic", "openai"} {
		t.Run(provider, func(t *testing.T) {
			h, bot, server := withModel(t, provider)
			server.Play(modeltest.Fail(429), modeltest.Cut(modeltest.Say("half of an answer")),
				modeltest.Calls(modeltest.Call("list_files", `{"path": `), modeltest.Call("list_files", `{}`), modeltest.Call("bash", `{"command": "id"}`)),
				modeltest.Say("All **done**."))
			bot.Say("a", "ann", "look around")
			bot.WaitReply("a", "All **done**.")
			results := server.Requests()[3].Messages[2:]
			if len(results) != 3 || !results[0].IsError || results[1].IsError || !strings.Contains(results[2].Text, "not available") {
				t.Errorf("results: %+v", results)
			}

			server.Play(modeltest.Fail(401, "invalid key "+server.Key))
			bot.Say("a", "ann", "again")
			if told := bot.WaitReply("a", "cannot answer").String(); strings.Contains(told, server.Key) || strings.Contains(told, server.URL) {
				t.Errorf("the chat was told %s", told)
			}
			session := h.Get("/api/v1/sessions").Text("sessions.0.id")
			runs := h.Get("/api/v1/sessions/"+session+"/runs").Is("runs.#.status", `["failed","succeeded"]`).Lacks(server.Key)
			h.Get("/admin/api/usage").Is("days.0.connection", "bot", "days.0.input_tokens", runs.Text("runs.1.input_tokens"))
			if runs.Get("runs.1.output_tokens").Int() == 0 || strings.Contains(h.Dump()+h.Log()+h.Get("/admin/api/model").Body, server.Key) {
				t.Error("usage is not recorded, or the key is not kept secret")
			}

			setLimits(h, object{"steps_per_run": 2})
			server.Play(modeltest.Call("list_files", "{}"), modeltest.Call("list_files", "{}"))
			bot.Say("a", "ann", "for ever")
			bot.WaitReply("a", "stopped after 2 steps")
		})
	}
}

func TestTheWebChatStreamsAndStops(t *testing.T) {
	h, _, server := withModel(t, "anthropic")
	root := h.OpenRoot()
	events := h.Replica(func(c *host.Config) { c.Engine = "none" }).Watch("/api/v1/sessions/" + root + "/events")
	server.Play(modeltest.Stall(modeltest.Say("Streaming these words, and then many more that never arrive")), modeltest.Say("Here again."))
	run := h.Say(root, "go")
	events.WaitFor("text", "Stream")
	h.Post("/api/v1/runs/"+run+"/cancel", object{}).Want(200)
	<-server.Requests()[0].Done
	h.Say(root, "still there?")
	events.WaitFor("entry", "Here again.")
}

func TestTheKeyStaysWithItsAddress(t *testing.T) {
	h, _, server := withModel(t, "openai")
	edit := object{"revision": h.Get("/admin/api/model").Is("engine", "model", "key_configured", "true").Text("revision"),
		"provider": "openai", "model": server.Model, "base_url": server.URL + "/"}
	server.Play(modeltest.Say("ready"), modeltest.Fail(404, "no such model"))
	h.Post("/admin/api/model/test", edit).Is("ok", "true", "message", "ready")
	h.Post("/admin/api/model/test", edit).Is("ok", "false").Has("no such model")
	h.Put("/admin/api/model", edit).Want(200).Is("key_configured", "true")
	h.Put("/admin/api/model", edit).Fault(409, "stale_revision")
	edit["base_url"] = "http://127.0.0.1:1"
	h.Post("/admin/api/model/test", edit).Fault(422, "secret_rebind_required")
}

func TestASenderIsToldOfALimitOnce(t *testing.T) {
	h, bot, server := withModel(t, "openai")
	server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("an answer") })
	setLimits(h, object{"runs_per_sender_per_minute": 2})
	for range 2 {
		bot.Say("a", "ann", "hello")
		bot.WaitReply("a", "an answer")
	}
	for range 3 {
		bot.Say("a", "ann", "hello")
	}
	bot.WaitReply("a", "wait a minute")
	bot.Say("a", "bob", "hello")
	bot.WaitReply("a", "an answer")

	setLimits(h, object{"tokens_per_connection_per_day": 10})
	bot.Say("a", "bob", "hello")
	bot.WaitReply("a", "any more today")
	h.SQL(`UPDATE token_usage SET day = day - 1`)
	h.SQL(`UPDATE sender_pace SET minute_began = now() - interval '1 minute'`)
	bot.Say("a", "ann", "hello")
	bot.WaitReply("a", "an answer")
}

func TestTwoBotsFallSilent(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	server := h.StartModel("openai")
	server.Respond(func(modeltest.Request) modeltest.Step { return modeltest.Say("And you?") })
	// However slowly they talk, the streak ends it.
	setLimits(h, object{"runs_per_sender_per_minute": 1000, "runs_per_sender_without_pause": 5})
	for from, to := range map[string]string{"left": "right", "right": "left"} {
		relay := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			var reply struct{ ID, Text string }
			_ = json.NewDecoder(r.Body).Decode(&reply)
			h.Hook(to, reply.ID, object{"conversation_id": "room", "sender_id": from, "text": reply.Text})
		}))
		t.Cleanup(relay.Close)
		edit := hosttest.WebhookConnection(relay.URL)
		edit["auto_reply"] = true
		h.Connect(from, edit)
	}
	h.Hook("left", "start", object{"conversation_id": "room", "sender_id": "ann", "text": "Hello"}).Want(200)
	// One for the person, five each, and a notice each, of which the last is heard and not answered.
	h.WaitFor("/api/v1/messages", "messages.#", "14")
	h.Hook("right", "marker", object{"conversation_id": "other", "sender_id": "ann", "text": "/stop"}).Want(200)
	h.WaitFor("/api/v1/messages", "messages.@reverse.0.text", "Nothing is running.")
	if asked := len(server.Requests()); asked != 11 {
		t.Errorf("the model was asked %d times", asked)
	}
}

func TestAPictureReachesTheModel(t *testing.T) {
	t.Parallel()
	h, platform := hosttest.Start(t), telegramtest.Start(t)
	server := h.StartModel("anthropic")
	h.Connect("bot", object{
		"plugin": "telegram", "auto_reply": true, "config": object{"api_base": platform.URL, "allowed_user_ids": []int{100}},
		"secrets": object{"token": telegramtest.Token}, "allow_private": []string{hosttest.Address(platform.URL)},
	})
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))); err != nil {
		t.Fatal(err)
	}
	platform.AddFile("f1", picture.Bytes())
	message := platform.Message(100, 100, "")
	delete(message, "text")
	message["document"] = object{"file_id": "f1", "file_unique_id": "u1", "file_name": "grey.png", "mime_type": "image/png"}
	server.Play(modeltest.Say("A grey square."))
	platform.Push("message", message)
	platform.WaitSent(1)
	if asked := server.Requests()[0].Last(); len(asked.Images) != 1 || !bytes.Equal(asked.Images[0].Data, picture.Bytes()) || len(platform.Requests("sendChatAction")) != 1 {
		t.Errorf("the model was asked %+v, or the chat saw no typing", asked)
	}
}

// BenchmarkReply reports the median time from a stored message to its queued reply, with an
// instant model, while another chat's run hangs. Both ends are the notices of their commits.
func BenchmarkReply(b *testing.B) {
	h := hosttest.Start(b)
	bot, server := h.OpenBot("bot", automatic), h.StartModel("openai")
	server.Respond(func(r modeltest.Request) modeltest.Step {
		if strings.Contains(r.Last().Text, "slow") {
			<-r.Done
		}
		return modeltest.Say("an answer")
	})
	bot.Say("slow", "slow", "slow")
	var mu sync.Mutex
	var stored time.Time
	var times []time.Duration
	defer h.Runtime.DB.Subscribe(messages.InboxTopic, func(string) {
		mu.Lock()
		defer mu.Unlock()
		stored = time.Now()
	})()
	defer h.Runtime.DB.Subscribe(messages.OutboxTopic, func(string) {
		mu.Lock()
		defer mu.Unlock()
		if !stored.IsZero() {
			times, stored = append(times, time.Since(stored)), time.Time{}
		}
	})()
	for i := 0; b.Loop(); i++ {
		chat := fmt.Sprint("chat", i/10)
		bot.Say(chat, chat, "hello")
		bot.WaitReply(chat, "an answer")
	}
	mu.Lock()
	defer mu.Unlock()
	slices.Sort(times)
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
}
