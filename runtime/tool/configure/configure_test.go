package configure_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

const (
	secret   = "a-token-typed-in-chat"
	requests = "/admin/api/configuration-requests"
)

// module is a channel that answers every call with the reply.
func module(id, version, description string, reply abi.Reply) []byte {
	text := fmt.Sprintf(`{"abi": 1, "id": %q, "version": %q, "description": %q, "channel": {}, "webhook": {"verify": "none"},
		"schema": {"type": "object", "properties": {"level": {"type": "number"}, "token": {"type": "string", "writeOnly": true}}}}`, id, version, description)
	return hosttest.Pack(wasmtest.Replying(hosttest.Encode(reply)), text)
}

// fixture is an admin at the web chat of a host that has the connector "tiny".
type fixture struct {
	*hosttest.Host
	root string
}

func open(t *testing.T) *fixture {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.Post("/admin/api/connectors", module("tiny", "1.0.0", "", abi.Reply{})).Want(201)
	h.Watch("/api/v1/events")
	return &fixture{h, h.OpenRoot()}
}

func (f *fixture) turn() *hosttest.Turn {
	f.Say(f.root, "set it up")
	return f.Claim()
}

func (f *fixture) proposal(changes object) object {
	configuration := object{"revision": f.Revision(), "plugin": "tiny", "enabled": true}
	maps.Copy(configuration, changes)
	return object{"connection_id": "made", "configuration": configuration}
}

func (f *fixture) queue(changes object) *hosttest.Turn {
	turn := f.turn()
	f.Approved(turn, "channel_configure", f.proposal(changes)).Is("result.status", "QUEUED")
	return turn
}

func (f *fixture) outcome(status, reason string) hosttest.Reply {
	return f.WaitFor(requests, "requests.@reverse.0.status", status).Is("requests.@reverse.0.reason", reason)
}

func (f *fixture) apply(changes object) hosttest.Reply {
	f.queue(changes).Finish("")
	f.outcome("APPLIED", "SAVED")
	return f.Get("/admin/api/connections/made")
}

func TestNothingIsSavedUntilTheTurnSucceeds(t *testing.T) {
	f := open(t)
	turn := f.turn()
	f.Approved(turn, "channel_configuration", object{"operation": "discover"}).Is("result.revision", f.Revision(), `result.plugins.#(id=="tiny").secret_fields`, `["token"]`)
	queued := turn.Begin("channel_configure", f.proposal(object{"secrets": object{"token": secret}, "auto_reply": true}))
	card := f.Pending()
	if card.Get("kind").String() != "control" || strings.Contains(card.Raw, secret) || !strings.Contains(card.Raw, "••••") {
		t.Errorf("card: %s", card)
	}
	f.Operator("eda", "editor").Post("/api/v1/approvals/"+card.Get("id").String(), object{"allow": true}).Fault(403, "forbidden")
	f.Decide(true)
	queued().Is("result.status", "QUEUED")
	f.outcome("QUEUED", "AWAITING_SUCCESSFUL_RUN")
	f.Get("/admin/api/connections/made").Fault(404, "not_found")

	turn.Call("channel_configure", f.proposal(nil)).Fault(409, "configuration_pending", "this turn")
	replica := f.Replica()
	replica.Say(replica.OpenRoot(), "another")
	replica.Claim().Call("channel_configure", f.proposal(nil)).Fault(409, "configuration_pending", "another")

	turn.Finish("queued")
	f.outcome("APPLIED", "SAVED").Is("requests.0.saved", "true", "requests.0.connector_status", "running")
	f.Get("/admin/api/connections/made").Is("main_session_id", f.root, "configured_secrets", `["token"]`, "auto_reply", "true")
	f.Approved(f.turn(), "channel_configuration", object{"operation": "status"}).Is("result.requests.#.status", `["APPLIED"]`)
	if strings.Contains(f.Dump()+f.Log(), secret) {
		t.Error("the secret is stored or logged in the clear")
	}
}

func TestEachOutcome(t *testing.T) {
	f := open(t)
	stale := f.queue(nil)
	f.Save("rival", object{"plugin": "tiny"}).Want(200)
	stale.Finish("")
	f.outcome("FAILED", "STALE_REVISION").Is("requests.0.saved", "false")

	failed := f.queue(nil)
	failed.Engine.Post("/api/v1/runs/"+failed.ID+"/finish", object{"status": "failed"}).Want(200)
	f.outcome("CANCELLED", "ORIGIN_NOT_SUCCESSFUL")
	f.Post("/api/v1/runs/"+f.queue(nil).ID+"/cancel", nil).Want(200)
	f.outcome("CANCELLED", "ORIGIN_NOT_SUCCESSFUL")

	ada := f.Operator("ada", "admin")
	f.Operator("other", "admin")
	ada.Say(ada.OpenRoot(), "set it up")
	demoted := f.Claim()
	ada.Watch("/api/v1/events")
	ada.Approved(demoted, "channel_configure", f.proposal(nil)).Want(200)
	f.Put("/admin/api/operators/ada", object{"revision": f.Get("/admin/api/operators").Text("operators.0.revision"), "role": "editor"}).Want(200)
	demoted.Finish("")
	f.outcome("FAILED", "ORIGIN_NOT_ELIGIBLE")
	f.Get("/admin/api/connections/made").Fault(404, "not_found")

	f.apply(object{"enabled": false})
	f.Get(requests).Is("requests.@reverse.0.connector_status", "disabled")
	f.Post("/admin/api/connectors", module("broken", "1.0.0", "", abi.Reply{Err: abi.Errorf(abi.CodeInvalid, "the connector's own words")})).Want(201)
	f.apply(object{"plugin": "broken"}).Has("own words")
	f.Get(requests).Is("requests.@reverse.0.connector_status", "error", "requests.@reverse.0.saved", "true").Lacks("own words")
	f.Approved(f.turn(), "channel_configuration", object{"operation": "discover"}).Is("result.connections.0.status", "error").Lacks("own words")
}

func TestARequestWaitsForTheTurnsOfItsConnection(t *testing.T) {
	f := open(t)
	f.OpenBot("made", nil).Say("a", "ann", "hello")
	busy := f.Claim()
	f.queue(nil).Finish("")
	// A save would have replaced the connector, and cut this chat off.
	busy.Call("schedule", nil).Want(200)
	busy.Call("channel_list", nil).Is("result.chats.0.conversation_id", "a")
	f.outcome("QUEUED", "AWAITING_SUCCESSFUL_RUN")
	busy.Finish("")
	f.outcome("APPLIED", "SAVED")
}

func TestAStopDiscardsWhatWaitsAndFinishesWhatHasBegun(t *testing.T) {
	f := open(t)
	waiting := f.queue(nil)
	stopped := f.Runtime
	f.Host = f.Restart()
	if s := stopped.Configure.Summaries().Requests[0]; s.Status != "CANCELLED" || s.Reason != "HOST_STOPPING" {
		t.Errorf("a request that waited: %+v", s)
	}
	f.As(waiting.Text("token")).Post("/api/v1/runs/"+waiting.ID+"/finish", object{"status": "succeeded"}).Want(200)
	f.Get(requests).Is("requests.#", "0")

	f.Watch("/api/v1/events")
	turn, db := f.queue(nil), postgrestest.Connect(t, f.Config.DatabaseURL)
	blocker := db.MustBegin()
	blocker.MustExec(`SELECT FROM catalog FOR UPDATE`)
	turn.Finish("")
	count := func(query string) (n int) {
		_ = db.Get(&n, query)
		return n
	}
	testenv.Eventually(t, "the save has begun", func() bool {
		return count(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) == 1
	})
	go func() {
		testenv.Eventually(t, "the host is stopping", func() bool {
			_, err := f.Try("GET", "/healthz", nil)
			return err != nil
		})
		_ = blocker.Rollback()
	}()
	f.Stop()
	if s := f.Runtime.Configure.Summaries().Requests[0]; s.Status != "APPLIED" || count(`SELECT count(*) FROM connections`) != 1 {
		t.Errorf("a request that was being saved: %+v", s)
	}
}

func TestOnlyTheLatestSummariesAreKept(t *testing.T) {
	f := open(t)
	var second string
	for i := range 33 {
		f.Post("/api/v1/runs/"+f.queue(nil).ID+"/cancel", nil).Want(200)
		if id := f.outcome("CANCELLED", "ORIGIN_NOT_SUCCESSFUL").Text("requests.@reverse.0.request_id"); i == 1 {
			second = id
		}
	}
	f.Get(requests).Is("requests.#", "32", "requests.0.request_id", second)
}

func TestOnlyAnAdminsOwnTurnInATrustedRootHasTheTools(t *testing.T) {
	f := open(t)
	lacks := func(what string) *hosttest.Turn {
		t.Helper()
		turn := f.Claim()
		if turn.Offers("channel_configure") || turn.Offers("channel_configuration") {
			t.Errorf("%s sees the tools", what)
		}
		turn.Call("channel_configuration", object{"operation": "discover"}).Fault(403, "forbidden")
		turn.Call("channel_configure", f.proposal(nil)).Fault(403, "forbidden")
		turn.Finish("")
		return turn
	}
	bot := f.OpenBot("bot", nil)
	bot.LinkAdmin("ada")
	bot.Say("a", "ada", "/session "+f.root)
	bot.WaitReply("a", "no such session")
	bot.Say("a", "ada", "configure")
	f.Watch("/api/v1/sessions/" + f.root + "/events")
	f.Say(lacks("an admin's channel turn").Text("session_id"), "configure")
	lacks("a follow-up from the browser")

	turn := f.turn()
	turn.Call("schedule", object{"prompt": "configure", "delay_seconds": 0}).Want(200)
	turn.Finish("")
	lacks("a wake-up")
	eda := f.Operator("eda", "editor")
	eda.Say(eda.OpenRoot(), "configure")
	lacks("an editor's root")
	f.As(f.Post("/admin/api/tokens", object{"name": "x", "permissions": []string{"sessions:write"}}).Text("token")).Say(f.root, "configure")
	lacks("a narrowed token's turn")
}

func TestAProposalIsReadStrictly(t *testing.T) {
	f := open(t)
	turn := f.turn()
	for more, name := range map[string]string{
		`"auto_reply": "true"`: "auto_reply", `"chat_approvals": 1`: "chat_approvals", `"auto_reply": null`: "auto_reply", `"colour": 1`: "colour",
		`"allow_private": []`: "allow_private", `"routes": []`: "routes", `"model": ""`: "model",
		`"config": {"level": 1e999}`: "level", `"config": {"level": NaN}`: "level",
		`"config": {"name": "x"}`: "name", `"config": {"token": "x"}`: "token", `"secrets": {"level": "1"}`: "level", `"main_session_id": "none"`: "main_session_id",
		`"secrets": {"token": "` + strings.Repeat("a", 1<<20) + `"}`: "1 MiB",
	} {
		reply := turn.Call("channel_configure", fmt.Sprintf(`{"connection_id": "made", "configuration": {"revision": %q, "plugin": "tiny", "enabled": true, %s}}`, f.Revision(), more))
		if reply.Has(name); reply.Status/100 != 4 {
			t.Errorf("%.40s: status %d", more, reply.Status)
		}
	}
	turn.Call("channel_configure", f.proposal(object{"revision": strings.Repeat("a", 64)})).Fault(409, "stale_revision")
	f.Get("/api/v1/approvals").Is("approvals.#", "0")
	turn.Finish("")

	f.apply(nil).Is("auto_reply", "false", "chat_approvals", "false")
	f.apply(object{"auto_reply": true, "chat_approvals": true, "secrets": object{"token": secret}})
	first := f.root
	f.root = f.OpenRoot()
	f.apply(object{"main_session_id": ""}).Is("auto_reply", "true", "chat_approvals", "true", "configured_secrets.#", "1", "main_session_id", first)
	f.apply(object{"auto_reply": false, "secrets": object{"token": ""}, "main_session_id": f.root}).
		Is("auto_reply", "false", "chat_approvals", "true", "configured_secrets.#", "0", "main_session_id", f.root)
	f.apply(object{"auto_reply": true, "secrets": object{"token": secret}})
	f.Post("/admin/api/connectors", module("other", "1.0.0", "", abi.Reply{})).Want(201)
	f.apply(object{"plugin": "other"}).Is("auto_reply", "false", "chat_approvals", "false", "configured_secrets.#", "0")
}

func TestTheApprovedShellInstallsAConnector(t *testing.T) {
	testenv.Program(t, "bwrap")
	f := open(t)
	turn := f.turn()
	workspace := f.Approved(turn, "set_channel_bash", object{"enabled": true}).Want(200).Text("result.workspace")
	turn.Finish("")
	for name, data := range map[string][]byte{
		"new.wasm": module("new", "1.0.0", "", abi.Reply{}), "tiny.wasm": module("tiny", "2.0.0", "", abi.Reply{}), "broken.wasm": []byte("not a module"),
	} {
		if err := os.WriteFile(filepath.Join(workspace, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	turn = f.turn()
	discover := func() hosttest.Reply {
		return f.Approved(turn, "channel_configuration", object{"operation": "discover"})
	}
	path := discover().Lacks(`"new"`).Text("result.plugin_path")
	install := object{"command": fmt.Sprintf(`cp *.wasm %q && cd %[1]q && mkfifo pipe.wasm && ln -s ../bulkhead.lock link.wasm && ls ..`, path)}
	f.Approved(turn, "bash", install).Is("result.exit_code", "0", "result.output", "plugins\n")
	discover().Is(`result.plugins.#(id=="new").version`, "1.0.0", `result.plugins.#(id=="tiny").version`, "1.0.0", "result.connections.#", "0",
		"result.plugin_errors.#.file", `["broken.wasm","link.wasm","pipe.wasm"]`)
	f.Get("/admin/api/connectors").Is(`connectors.#(id=="tiny").versions.#.active`, "[false,true]")

	turn.Call("schedule", object{"prompt": "install", "delay_seconds": 0}).Want(200)
	turn.Finish("")
	f.Approved(f.Claim(), "bash", install).Is("result.exit_code", "1")
}

func TestWhatHoldsASavedSecretIsWithheld(t *testing.T) {
	f := open(t)
	f.Connect("kept", object{"plugin": "tiny", "secrets": object{"token": secret}})
	f.Post("/admin/api/connectors", module("leaky", "1.0.0", "Use "+secret, abi.Reply{})).Want(201)
	f.Get("/admin/api/connections").Is("withheld", "1").Lacks(secret)
	turn := f.turn()
	f.Approved(turn, "channel_configuration", object{"operation": "discover"}).Is("result.withheld", "1", "result.connections.#", "1").Has("tiny").Lacks(secret)
	workspace := turn.Call("get_channel_workdir", nil).Text("result.workspace")
	if err := os.WriteFile(filepath.Join(workspace, "found.txt"), []byte("token="+secret), 0o644); err != nil {
		t.Fatal(err)
	}
	turn.Call("read_file", object{"path": "found.txt"}).Fault(422, "withheld").Lacks(secret)
	turn.Call("read_file", object{"path": secret}).Fault(422, "withheld").Lacks(secret)

	path := f.Get("/admin/api/connections").Text("plugin_path")
	f.Connect("kept", object{"plugin": "tiny", "secrets": object{"token": path}})
	f.Approved(turn, "channel_configuration", object{"operation": "discover"}).Fault(422, "withheld").Lacks(path)
}
