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

// desk is an admin at the web chat of a host that has the connector "tiny".
type desk struct {
	*hosttest.Host
	root string
}

func open(t *testing.T) *desk {
	t.Parallel()
	h := hosttest.Start(t, hosttest.ExternalEngine)
	h.Post("/admin/api/connectors", module("tiny", "1.0.0", "", abi.Reply{})).Want(201)
	h.Watch("/api/v1/events")
	return &desk{h, h.OpenRoot()}
}

func (d *desk) turn() *hosttest.Turn {
	d.Say(d.root, "set it up")
	return d.Claim()
}

func (d *desk) proposal(changes object) object {
	configuration := object{"revision": d.Revision(), "plugin": "tiny", "enabled": true}
	maps.Copy(configuration, changes)
	return object{"connection_id": "made", "configuration": configuration}
}

func (d *desk) queue(changes object) *hosttest.Turn {
	turn := d.turn()
	d.Approved(turn, "channel_configure", d.proposal(changes)).Is("result.status", "QUEUED")
	return turn
}

func (d *desk) outcome(status, reason string) hosttest.Reply {
	return d.WaitFor(requests, "requests.@reverse.0.status", status).Is("requests.@reverse.0.reason", reason)
}

func (d *desk) apply(changes object) hosttest.Reply {
	d.queue(changes).Finish("")
	d.outcome("APPLIED", "SAVED")
	return d.Get("/admin/api/connections/made")
}

func TestNothingIsSavedUntilTheTurnSucceeds(t *testing.T) {
	d := open(t)
	turn := d.turn()
	d.Approved(turn, "channel_configuration", object{"operation": "discover"}).Is("result.revision", d.Revision(), `result.plugins.#(id=="tiny").secret_fields`, `["token"]`)
	queued := turn.Begin("channel_configure", d.proposal(object{"secrets": object{"token": secret}, "auto_reply": true}))
	card := d.Pending()
	if card.Get("kind").String() != "control" || strings.Contains(card.Raw, secret) || !strings.Contains(card.Raw, "••••") {
		t.Errorf("card: %s", card)
	}
	d.Operator("eda", "editor").Post("/api/v1/approvals/"+card.Get("id").String(), object{"allow": true}).Fault(403, "forbidden")
	d.Decide(true)
	queued().Is("result.status", "QUEUED")
	d.outcome("QUEUED", "AWAITING_SUCCESSFUL_RUN")
	d.Get("/admin/api/connections/made").Fault(404, "not_found")

	turn.Call("channel_configure", d.proposal(nil)).Fault(409, "configuration_pending", "this turn")
	replica := d.Replica()
	replica.Say(replica.OpenRoot(), "another")
	replica.Claim().Call("channel_configure", d.proposal(nil)).Fault(409, "configuration_pending", "another")

	turn.Finish("queued")
	d.outcome("APPLIED", "SAVED").Is("requests.0.saved", "true", "requests.0.connector_status", "running")
	d.Get("/admin/api/connections/made").Is("main_session_id", d.root, "configured_secrets", `["token"]`, "auto_reply", "true")
	d.Approved(d.turn(), "channel_configuration", object{"operation": "status"}).Is("result.requests.#.status", `["APPLIED"]`)
	if strings.Contains(d.Dump()+d.Log(), secret) {
		t.Error("the secret is stored or logged in the clear")
	}
}

func TestEachOutcome(t *testing.T) {
	d := open(t)
	rival := d.queue(nil)
	d.Save("rival", object{"plugin": "tiny"}).Want(200)
	rival.Finish("")
	d.outcome("FAILED", "STALE_REVISION").Is("requests.0.saved", "false")

	failed := d.queue(nil)
	failed.Engine.Post("/api/v1/runs/"+failed.ID+"/finish", object{"status": "failed"}).Want(200)
	d.outcome("CANCELLED", "ORIGIN_NOT_SUCCESSFUL")
	d.Post("/api/v1/runs/"+d.queue(nil).ID+"/cancel", nil).Want(200)
	d.outcome("CANCELLED", "ORIGIN_NOT_SUCCESSFUL")

	ada := d.Operator("ada", "admin")
	d.Operator("other", "admin")
	ada.Say(ada.OpenRoot(), "set it up")
	demoted := d.Claim()
	d.Approved(demoted, "channel_configure", d.proposal(nil)).Want(200)
	d.Put("/admin/api/operators/ada", object{"revision": d.Get("/admin/api/operators").Text("operators.0.revision"), "role": "editor"}).Want(200)
	demoted.Finish("")
	d.outcome("FAILED", "ORIGIN_NOT_ELIGIBLE")
	d.Get("/admin/api/connections/made").Fault(404, "not_found")

	d.apply(object{"enabled": false})
	d.Get(requests).Is("requests.@reverse.0.connector_status", "disabled")
	d.Post("/admin/api/connectors", module("broken", "1.0.0", "", abi.Reply{Err: abi.Errorf(abi.CodeInvalid, "the connector's own words")})).Want(201)
	d.apply(object{"plugin": "broken"}).Has("own words")
	d.Get(requests).Is("requests.@reverse.0.connector_status", "error", "requests.@reverse.0.saved", "true").Lacks("own words")
	d.Approved(d.turn(), "channel_configuration", object{"operation": "discover"}).Is("result.connections.0.status", "error").Lacks("own words")
}

func TestARequestWaitsForTheTurnsOfItsConnection(t *testing.T) {
	d := open(t)
	d.OpenBot("made", nil).Say("a", "ann", "hello")
	busy := d.Claim()
	d.queue(nil).Finish("")
	// A save would have replaced the connector, and cut this chat off.
	busy.Call("schedule", nil).Want(200)
	busy.Call("channel_list", nil).Is("result.chats.0.conversation_id", "a")
	d.outcome("QUEUED", "AWAITING_SUCCESSFUL_RUN")
	busy.Finish("")
	d.outcome("APPLIED", "SAVED")
}

func TestAStopDiscardsWhatWaitsAndFinishesWhatHasBegun(t *testing.T) {
	d := open(t)
	waiting := d.queue(nil)
	stopped := d.Runtime
	d.Host = d.Restart()
	if s := stopped.Configure.Summaries().Requests[0]; s.Status != "CANCELLED" || s.Reason != "HOST_STOPPING" {
		t.Errorf("a request that waited: %+v", s)
	}
	d.As(waiting.Text("token")).Post("/api/v1/runs/"+waiting.ID+"/finish", object{"status": "succeeded"}).Want(200)
	d.Get(requests).Is("requests.#", "0")

	d.Watch("/api/v1/events")
	turn, db := d.queue(nil), postgrestest.Connect(t, d.Config.DatabaseURL)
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
			_, err := d.Try("GET", "/healthz", nil)
			return err != nil
		})
		_ = blocker.Rollback()
	}()
	d.Stop()
	if s := d.Runtime.Configure.Summaries().Requests[0]; s.Status != "APPLIED" || count(`SELECT count(*) FROM connections`) != 1 {
		t.Errorf("a request that was being saved: %+v", s)
	}
}

func TestOnlyTheLatestSummariesAreKept(t *testing.T) {
	d := open(t)
	var second string
	for i := range 33 {
		d.Post("/api/v1/runs/"+d.queue(nil).ID+"/cancel", nil).Want(200)
		if id := d.outcome("CANCELLED", "ORIGIN_NOT_SUCCESSFUL").Text("requests.@reverse.0.request_id"); i == 1 {
			second = id
		}
	}
	d.Get(requests).Is("requests.#", "32", "requests.0.request_id", second)
}

func TestOnlyAnAdminsOwnTurnInATrustedRootHasTheTools(t *testing.T) {
	d := open(t)
	lacks := func(what string) *hosttest.Turn {
		t.Helper()
		turn := d.Claim()
		if turn.Offers("channel_configure") || turn.Offers("channel_configuration") {
			t.Errorf("%s sees the tools", what)
		}
		turn.Call("channel_configuration", object{"operation": "discover"}).Fault(403, "forbidden")
		turn.Call("channel_configure", d.proposal(nil)).Fault(403, "forbidden")
		turn.Finish("")
		return turn
	}
	bot := d.OpenBot("bot", nil)
	bot.LinkAdmin("ada")
	bot.Say("a", "ada", "/session "+d.root)
	bot.Hears("a", "no such session")
	bot.Say("a", "ada", "configure")
	d.Watch("/api/v1/sessions/" + d.root + "/events")
	d.Say(lacks("an admin's channel turn").Text("session_id"), "configure")
	lacks("a follow-up from the browser")

	turn := d.turn()
	turn.Call("schedule", object{"prompt": "configure", "delay_seconds": 0}).Want(200)
	turn.Finish("")
	lacks("a wake-up")
	eda := d.Operator("eda", "editor")
	eda.Say(eda.OpenRoot(), "configure")
	lacks("an editor's root")
	d.As(d.Post("/admin/api/tokens", object{"name": "x", "permissions": []string{"sessions:write"}}).Text("token")).Say(d.root, "configure")
	lacks("a narrowed token's turn")
}

func TestAProposalIsReadStrictly(t *testing.T) {
	d := open(t)
	turn := d.turn()
	for more, name := range map[string]string{
		`"auto_reply": "true"`: "auto_reply", `"chat_approvals": 1`: "chat_approvals", `"auto_reply": null`: "auto_reply", `"colour": 1`: "colour",
		`"allow_private": []`: "allow_private", `"routes": []`: "routes", `"config": {"level": 1e999}`: "level", `"config": {"level": NaN}`: "level",
		`"config": {"name": "x"}`: "name", `"config": {"token": "x"}`: "token", `"secrets": {"level": "1"}`: "level", `"main_session_id": "none"`: "main_session_id",
		`"secrets": {"token": "` + strings.Repeat("a", 1<<20) + `"}`: "1 MiB",
	} {
		reply := turn.Call("channel_configure", fmt.Sprintf(`{"connection_id": "made", "configuration": {"revision": %q, "plugin": "tiny", "enabled": true, %s}}`, d.Revision(), more))
		if reply.Has(name); reply.Status/100 != 4 {
			t.Errorf("%.40s: status %d", more, reply.Status)
		}
	}
	turn.Call("channel_configure", d.proposal(object{"revision": strings.Repeat("a", 64)})).Fault(409, "stale_revision")
	d.Get("/api/v1/approvals").Is("approvals.#", "0")
	turn.Finish("")

	d.apply(nil).Is("auto_reply", "false", "chat_approvals", "false")
	d.apply(object{"auto_reply": true, "chat_approvals": true, "secrets": object{"token": secret}})
	first := d.root
	d.root = d.OpenRoot()
	d.apply(object{"main_session_id": ""}).Is("auto_reply", "true", "chat_approvals", "true", "configured_secrets.#", "1", "main_session_id", first)
	d.apply(object{"auto_reply": false, "secrets": object{"token": ""}, "main_session_id": d.root}).
		Is("auto_reply", "false", "chat_approvals", "true", "configured_secrets.#", "0", "main_session_id", d.root)
	d.apply(object{"auto_reply": true, "secrets": object{"token": secret}})
	d.Post("/admin/api/connectors", module("other", "1.0.0", "", abi.Reply{})).Want(201)
	d.apply(object{"plugin": "other"}).Is("auto_reply", "false", "chat_approvals", "false", "configured_secrets.#", "0")
}

func TestTheApprovedShellInstallsAConnector(t *testing.T) {
	testenv.Program(t, "bwrap")
	d := open(t)
	turn := d.turn()
	workspace := d.Approved(turn, "set_channel_bash", object{"enabled": true}).Want(200).Text("result.workspace")
	turn.Finish("")
	for name, data := range map[string][]byte{
		"new.wasm": module("new", "1.0.0", "", abi.Reply{}), "tiny.wasm": module("tiny", "2.0.0", "", abi.Reply{}), "broken.wasm": []byte("not a module"),
	} {
		if err := os.WriteFile(filepath.Join(workspace, name), data, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	turn = d.turn()
	discover := func() hosttest.Reply {
		return d.Approved(turn, "channel_configuration", object{"operation": "discover"})
	}
	path := discover().Lacks(`"new"`).Text("result.plugin_path")
	install := object{"command": fmt.Sprintf(`cp *.wasm %q && cd %[1]q && mkfifo pipe.wasm && ln -s ../bulkhead.lock link.wasm && ls ..`, path)}
	d.Approved(turn, "bash", install).Is("result.exit_code", "0", "result.output", "plugins\n")
	discover().Is(`result.plugins.#(id=="new").version`, "1.0.0", `result.plugins.#(id=="tiny").version`, "1.0.0", "result.connections.#", "0",
		"result.plugin_errors.#.file", `["broken.wasm","link.wasm","pipe.wasm"]`)
	d.Get("/admin/api/connectors").Is(`connectors.#(id=="tiny").versions.#.active`, "[false,true]")

	turn.Call("schedule", object{"prompt": "install", "delay_seconds": 0}).Want(200)
	turn.Finish("")
	d.Approved(d.Claim(), "bash", install).Is("result.exit_code", "1")
}

func TestWhatHoldsASavedSecretIsWithheld(t *testing.T) {
	d := open(t)
	d.Connect("kept", object{"plugin": "tiny", "secrets": object{"token": secret}})
	d.Post("/admin/api/connectors", module("leaky", "1.0.0", "Use "+secret, abi.Reply{})).Want(201)
	d.Get("/admin/api/connections").Is("withheld", "1").Lacks(secret)
	turn := d.turn()
	d.Approved(turn, "channel_configuration", object{"operation": "discover"}).Is("result.withheld", "1", "result.connections.#", "1").Has("tiny").Lacks(secret)
	workspace := turn.Call("get_channel_workdir", nil).Text("result.workspace")
	if err := os.WriteFile(filepath.Join(workspace, "found.txt"), []byte("token="+secret), 0o644); err != nil {
		t.Fatal(err)
	}
	turn.Call("read_file", object{"path": "found.txt"}).Fault(422, "withheld").Lacks(secret)
	turn.Call("read_file", object{"path": secret}).Fault(422, "withheld").Lacks(secret)

	path := d.Get("/admin/api/connections").Text("plugin_path")
	d.Connect("kept", object{"plugin": "tiny", "secrets": object{"token": path}})
	d.Approved(turn, "channel_configuration", object{"operation": "discover"}).Fault(422, "withheld").Lacks(path)
}
