//go:build llama

package agent_test

import (
	"flag"
	"net"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/guests/irc/irctest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var gguf = flag.String("gguf", "", "the file of a small instruction model")

// startLlama runs llama.cpp's server with a context of 4,096 tokens, and returns its address.
func startLlama(t *testing.T) string {
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	testenv.Check(t, listener.Close())
	startProgram(t, nil, testenv.Program(t, "llama-server"),
		"--model", *gguf, "--host", "127.0.0.1", "--port", port, "--offline", "--no-webui", "--ctx-size", "4096", "--parallel", "1", "--temp", "0")
	address := "http://127.0.0.1:" + port
	testenv.Eventually(t, "llama-server has loaded the model", func() bool {
		response, err := http.Get(address + "/health")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	})
	return address
}

func TestLlamaCppAnswersThroughNgircd(t *testing.T) {
	address, irc, h := startLlama(t), irctest.Start(t, irctest.Options{}), hosttest.Start(t)
	edit := object{"revision": h.Get("/admin/api/model").Text("revision"), "provider": "openai", "base_url": address, "model": "small", "max_tokens": 40}
	t.Log(h.Post("/admin/api/model/test", edit).Is("ok", "true").Has("4096").Body)
	h.Put("/admin/api/model", edit).Want(200)
	h.Connect("irc", object{
		"plugin": "irc", "auto_reply": true, "secrets": object{"server_password": irc.Password}, "allow_private": []string{irc.Addr},
		"config": object{"server": irc.Addr, "tls": false, "nick": "bot", "channels": []string{"#team"}, "allowed_user_ids": []string{"*"}},
	})
	alice := irc.Connect(t, "alice")
	alice.Join("#team")
	ended := func(session string) hosttest.Reply {
		runs := h.WaitFor("/api/v1/sessions/"+session+"/runs", `runs.#(ended_at==~null)#|#`, "0")
		run := runs.Get("runs.0")
		t.Logf("%s with %s tokens in, %s of them cached: %.200q\n%s%s",
			run.Get("status"), run.Get("input_tokens"), run.Get("cached_tokens"), run.Get("output").Str, run.Get("notice"), run.Get("error"))
		return runs
	}
	ask := func(text string) hosttest.Reply {
		alice.Say("#team", "bot: "+text)
		trace := traceOf(h, h.WaitFor("/api/v1/messages?limit=200", `messages.#(text%"*`+text+`")#|#`, "1").Text("messages.@reverse.0.text"))
		return ended(trace.Text("run.session_id"))
	}

	first := ask("What is the capital of France?")
	if heard := alice.NextMessage(); heard.From != "bot" || first.Text("runs.0.output") == "" {
		t.Fatalf("alice heard %+v", heard)
	}
	if second := ask("And of Spain?"); second.Get("runs.0.cached_tokens").Int() < first.Get("runs.0.input_tokens").Int()*9/10 {
		t.Error("the server did not find the second request's start in its cache")
	}

	// An IRC line is short, so the conversation overflows the context by growing. Each digit is a token.
	setLimits(h, object{"runs_per_sender_per_minute": 1000})
	var notices string
	for i := range 8 {
		runs := ask("Note " + strconv.Itoa(i) + ": " + strings.Repeat("7391 ", 70) + "Say OK.")
		notices += runs.Text("runs.0.notice")
		if failure := runs.Text("runs.0.error"); failure != "" && failure != "the answer reached max_tokens" {
			t.Fatal(failure)
		}
	}
	has(t, notices, "A summary took the place")

	// One message that is far larger than the context, from an operator, with the answer sent to the channel.
	session := first.Text("runs.0.session_id")
	h.Post("/api/v1/sessions/"+session+"/messages", object{"text": strings.Repeat("1 2 3 4 5 6 7 8 9 ", 2000) + "Say OK.", "to_chat": true}).Want(202)
	has(t, ended(session).Text("runs.0.notice"), "the middle of the last message", "4096")
	alice.WaitFor("too long for me")
}
