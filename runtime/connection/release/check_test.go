package release_test

import (
	"slices"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestABrokenReleaseIsRolledBackAndSaysWhy(t *testing.T) {
	f := start(t)
	f.flows()
	broken := f.upload("2.0.0", "panics-in-open").Is("active", "false", "release.state", "rolled_back").Has("the connection a crashed", "open is broken")
	f.connection("a").Is("version", "1.0.0")
	f.flows()
	f.Get(connectors).Is(listed+"version", "1.0.0", listed+"release.version", "2.0.0").Has("open is broken")
	f.Get("/admin/api/audit").Has("connector.roll_back")
	token := f.Post("/admin/api/tokens", object{"name": "list", "permissions": []string{"connectors:read"}}).Want(201).Text("token")
	f.As(token).Get(connectors).Has("rolled_back").Lacks("open is broken")

	// The review that came with the rollback is current, and a second try fares no better.
	f.ask("activate", broken, object{"revision": broken.Text("revision")}).Fault(409, "rolled_back", "feed 2.0.0 was rolled back to 1.0.0", "open is broken")
	f.ask("activate", f.stage("2.0.1", "gives-up"), nil).Fault(409, "rolled_back", "has stopped", "open never will work")
	f.flows()
	f.ask("activate", f.stage("2.0.2", "stalls"), object{"timeout_s": 1}).Fault(409, "rolled_back", "after 1 s")
	f.flows()

	// A connection that was failing anyway does not hold a release back.
	f.ask("activate", broken, object{"no_check": true}).Want(200).Is("active", "true")
	f.WaitFor("/admin/api/connections/a", "status", "error")
	f.upload("2.0.3", "fails-in-open").Is("active", "true", "moves", `["a"]`, "unchecked", `["a"]`)
	f.Get("/admin/api/audit?q=connector.activate").Is("events.0.detail.checked", "0")
	f.upload("2.0.4").Is("active", "true")
	f.flows()
}

func TestAReleaseThatKeepsFailingIsRolledBackBeforeItsTimeIsUp(t *testing.T) {
	f := start(t)
	f.ask("activate", f.stage("2.0.0", "fails-in-open"), object{"timeout_s": 600}).Fault(409, "rolled_back", "failed 4 times in a row", "open does not work")
	f.flows()
}

func TestAMessageThatAReleaseCrashesOnGoesToTheEarlierVersion(t *testing.T) {
	f := start(t, neverSteady)
	broken := f.stage("2.0.0", "panics-on-a-message")
	activate := func() func() hosttest.Reply {
		verdict := f.begin(func() hosttest.Reply { return f.ask("activate", broken, nil) })
		f.WaitFor("/admin/api/connections/a", "[version,status]", `["2.0.0","running"]`)
		return verdict
	}
	verdict := activate()
	// Meanwhile nothing else may move the connections, or take the way back away.
	f.upload("3.0.0").Is("active", "false").Has("another release is being checked")
	f.ask("activate", f.first, nil).Fault(409, "release_in_progress")
	f.Delete(feedPath+"/versions/"+f.first.Text("digest")).Fault(409, "in_use")
	f.flows()
	verdict().Fault(409, "rolled_back", "fetched is broken")

	verdict = activate()
	f.As("").Post("/hooks/a", "only sent once").Want(200)
	verdict().Fault(409, "rolled_back", "webhook is broken")
	equal(t, "webhooks", f.Get("/api/v1/messages").Get(`messages.#(conversation_id=="hooks")#.text`).Raw, `["only sent once"]`)
}

func TestAReleaseThatCannotSendIsRolledBack(t *testing.T) {
	f := start(t, neverSteady)
	broken := f.stage("2.0.0", "cannot-send")
	verdict := f.begin(func() hosttest.Reply { return f.ask("activate", broken, object{"timeout_s": 600}) })
	f.WaitFor("/admin/api/connections/a", "[version,status]", `["2.0.0","running"]`)
	f.Post("/api/v1/connections/a/messages", object{"conversation_id": "feed", "text": "hello"}).Want(202)
	f.WaitFor("/admin/api/connections/a", "status", "error")
	f.SQL(`UPDATE releases SET deadline = started_at`)
	verdict().Fault(409, "rolled_back", "cannot send", "answered 500")
	testenv.Eventually(t, "the earlier version sends it", func() bool { return slices.Equal(f.feed.Sent(), []string{"hello"}) })
}

func TestAnotherReplicaGivesTheVerdictOfOneThatHasStopped(t *testing.T) {
	f := start(t, neverSteady)
	broken := f.stage("2.0.0", "panics-on-a-message", "renamed")
	f.begin(func() hosttest.Reply {
		reply, _ := f.Try("POST", feedPath+"/activate", object{"digest": broken.Text("digest"), "settings": renames}) // The host stops before it answers.
		return reply
	})
	f.Host = f.Restart()
	f.WaitFor("/admin/api/connections/a", "[version,status]", `["2.0.0","running"]`)
	f.flows()
	f.connection("a").Is("version", "1.0.0", "config.room", "lobby", "configured_secrets", `["token"]`)
}

func TestOperationsArePartOfWhatAVersionAsksFor(t *testing.T) {
	t.Parallel()
	f := startWith(t, releasetest.Module("1.0.0", "provides"))
	f.first.Is("operations.0.name", "refund", "operations.0.approval", "true", "operations.0.requests", "POST /send")
	f.Post("/admin/api/routes", object{"route_key": "money", "name": "Money", "permission": "readwrite"}).Want(201)
	f.Amend("/admin/api/routes/money/agent-setup", object{
		"agent_client": object{"enabled": true}, "tool_sources": []object{{"provider": "a", "allow": []string{"*"}}},
		"agent_direct": object{"enabled": true, "write_tools": []string{"refund"}},
	}).Want(200)
	held := func() string {
		f.Get("/admin/api/routes/money/tool-catalog").Want(200)
		return f.Get("/admin/api/connections/a/toolset").Want(200).Get("held.#.operation").Raw
	}
	equal(t, "held", held(), "[]")

	f.upload("1.0.1", "provides", "panics-in-tools").Is("release.state", "rolled_back").Has("tools is broken")
	looser := f.upload("2.0.0", "provides", "skips-approval", "hides-a-read").Is("active", "false", "operations.0.approval", "false").Has("asks for more", "It needed approval")
	f.Get(connectors).Has("It needed approval")

	// The activation accepts what its review has shown, and nothing else.
	f.ask("activate", looser, nil).Want(200).Is("held", `["a"]`).Lacks("unchecked")
	equal(t, "held", held(), `["peek"]`)
	f.upload("3.0.0").Is("active", "true").Has(`The operation \"refund\".`)
}

func TestAnActivationSaysWhereItsOperationsStayHeld(t *testing.T) {
	t.Parallel()
	f := startWith(t, releasetest.Module("1.0.0", "provides"))
	f.Post("/admin/api/routes", object{"route_key": "money", "name": "Money", "permission": "readwrite"}).Want(201)
	f.Amend("/admin/api/routes/money/agent-setup", object{"agent_client": object{"enabled": true}, "tool_sources": []object{{"provider": "a", "allow": []string{"*"}}}}).Want(200)
	f.Get("/admin/api/routes/money/tool-catalog").Want(200)
	token := f.Post("/admin/api/tokens", object{"name": "ci", "permissions": []string{"connectors:write"}}).Want(201).Text("token")
	looser := f.stage("2.0.0", "provides", "skips-approval")
	f.As(token).Post(feedPath+"/activate", object{"digest": looser.Text("digest")}).Want(200).Is("held", `["a"]`)
	f.ask("activate", f.first, nil).Want(200).Lacks(`"held"`)
	f.ask("activate", looser, nil).Want(200).Lacks(`"held"`)
}
