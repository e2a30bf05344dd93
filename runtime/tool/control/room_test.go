package control_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

var on, off = object{"enabled": true}, object{"enabled": false}

// room is a host with the conversation "a", in which pat is a participant, max a manager and ada an admin. The panel is open.
type room struct {
	*hosttest.Host
	bot  *hosttest.Bot
	chat string
}

func open(t *testing.T, options ...func(*host.Config)) *room {
	t.Parallel()
	h := hosttest.Start(t, append(options, hosttest.ExternalEngine)...)
	r := &room{Host: h, bot: h.OpenBot("bot", object{"auto_reply": true})}
	r.bot.LinkAdmin("ada")
	r.chat = r.bot.Chat("a")
	r.set(object{"managers": []string{"max"}})
	h.Watch("/api/v1/events")
	return r
}

func (r *room) set(edit object) { r.EditChat(r.chat, edit).Want(200) }

func (r *room) turn(sender string) *hosttest.Turn { return r.turnIn("a", sender) }

func (r *room) turnIn(conversation, sender string) *hosttest.Turn {
	r.bot.Say(conversation, sender, "hello")
	return r.Claim()
}

func (r *room) restart() {
	r.Host = r.Restart()
	r.bot.Client = r.Client
	r.Watch("/api/v1/events")
}

func write(t *testing.T, content string, path ...string) {
	t.Helper()
	name := filepath.Join(path...)
	testenv.Check(t, os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(content), 0o644))
}

func exists(path ...string) bool {
	_, err := os.Stat(filepath.Join(path...))
	return err == nil
}

func bash(turn *hosttest.Turn, command string) hosttest.Reply {
	return turn.Call("bash", object{"command": command}).Want(200)
}
