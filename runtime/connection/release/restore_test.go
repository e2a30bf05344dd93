package release_test

import (
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
)

func TestSettingsMoveWithTheCodeAndLaterEditsStay(t *testing.T) {
	f := start(t)
	f.flows()
	second := f.upload("2.0.0", "renamed").Is("active", "false", "settings.removed", `["room"]`, "settings.removed_secrets", `["token"]`).Has(`The setting \"room\".`)
	f.ask("activate", second, nil).Fault(409, "connections_rejected")
	f.ask("activate", second, object{"settings": object{"rename": object{"token": "channel"}}}).Fault(422, "invalid_config", "is a secret")
	f.ask("activate", second, object{"settings": object{"connections": object{"b": object{}}}}).Fault(422, "invalid_config", "moves to this version")
	token := f.Post("/admin/api/tokens", object{"name": "ci", "permissions": []string{"connectors:write"}}).Want(201).Text("token")
	f.As(token).Post(feedPath+"/activate", object{"digest": second.Text("digest"), "settings": renames}).Fault(403, "forbidden", "connections:write")

	f.ask("activate", second, object{"settings": renames}).Want(200).Is("release.state", "kept")
	f.connection("a").Is("status", "running", "config.channel", "lobby", "configured_secrets", `["key"]`).Lacks(`"room"`)
	f.ask("activate", second, object{"settings": renames}).Fault(409, "already_there")
	f.flows()

	const newToken = "second-token-of-the-feed"
	f.feed.SetToken(newToken)
	f.Connect("a", object{"plugin": "feed", "config": object{"url": f.feed.URL, "channel": "lobby", "allowed_user_ids": []string{"ann"}}, "secrets": object{"key": newToken}})
	f.flows()
	f.Get(feedPath+"/versions/"+f.first.Text("digest")).Is("returns.0.renamed", `{"channel":"room","key":"token"}`, "returns.0.settings", "[]", "returns.0.state", "restored").Lacks("rejects")
	f.ask("activate", f.first, nil).Want(200)
	f.connection("a").Is("status", "running", "config.room", "lobby", "config.allowed_user_ids", `["ann"]`, "configured_secrets", `["token"]`)
	f.flows()
	f.Get("/admin/api/audit").Lacks(releasetest.Token, newToken)
}

func TestValuesThatComeWithAReleaseGoWithItsRollback(t *testing.T) {
	f := start(t)
	given := func(channel, key string) object {
		return object{"settings": object{"config": object{"room": nil}, "connections": object{"a": object{"config": object{"channel": channel}, "secrets": object{"key": key}}}}}
	}
	second := f.stage("2.0.0", "renamed", "panics-in-open")
	f.ask("activate", second, object{"settings": object{"connections": object{"a": object{"config": object{"chanel": "x"}}}}}).Fault(422, "invalid_config", "the connection a", "has no setting")
	f.ask("activate", second, given("another room", "a-token-that-never-worked")).Fault(409, "rolled_back")
	f.connection("a").Is("config.room", "lobby", "configured_secrets", `["token"]`).Lacks("channel\":\"")
	f.flows()

	// The same value under another name is a rename, so a later edit of it goes back too.
	f.ask("activate", f.stage("2.0.1", "renamed"), given("lobby", releasetest.Token)).Want(200)
	f.feed.SetToken("the-token-after-the-release")
	f.Connect("a", object{"plugin": "feed", "config": object{"url": f.feed.URL, "channel": "lobby", "allowed_user_ids": []string{"*"}}, "secrets": object{"key": "the-token-after-the-release"}})
	f.ask("activate", f.first, nil).Want(200)
	f.flows()
}

func TestARollbackRestoresTheStateAndRepeatsAreDropped(t *testing.T) {
	f := start(t)
	f.flows()
	second := f.upload("2.0.0", "rewrites").Is("active", "true")
	f.flows()
	f.upload("3.0.0", "rewrites", "again").Is("active", "true")
	f.flows()
	const rewritten = `[["cursor","\"at 3\""],["format","2"],["spent by 2","true"]]`
	equal(t, "state", f.state("a"), rewritten)

	// Without its state the first version fails, and so that rollback is itself rolled back.
	f.ask("activate", f.first, object{"keep_state": true, "timeout_s": 1}).Fault(409, "rolled_back")
	equal(t, "state", f.state("a"), rewritten)

	f.ask("activate", f.first, nil).Want(200).Is("returns.0.state", "restored")
	f.flows()
	equal(t, "state", f.state("a"), `[["cursor","4"],["spent by 2","true"]]`)
	f.ask("activate", second, nil).Want(200).Lacks("returns")
	f.flows()
}

func TestAConnectionThatCameLaterGoesBackWithItsStateReset(t *testing.T) {
	f := start(t)
	broken := f.stage("1.5.0", "panics-in-open")
	f.upload("2.0.0", "rewrites").Is("active", "true")
	f.feed = releasetest.StartFeed(t)
	f.Connect("b", f.feed.Connection())
	f.flows()
	const rewritten = `[["cursor","\"at 1\""],["format","2"],["spent by 2","true"]]`
	f.Get(feedPath+"/versions/"+f.first.Text("digest")).Is("returns.1.[connection,no_restore_point,state]", `["b",true,"kept"]`)
	f.ask("activate", f.first, object{"timeout_s": 1}).Fault(409, "rolled_back")

	reset := object{"reset_state": true}
	f.ask("activate", f.first, object{"reset_state": true, "keep_state": true}).Fault(400, "invalid_request", "not both")
	token := f.Post("/admin/api/tokens", object{"name": "ci", "permissions": []string{"connectors:write"}}).Want(201).Text("token")
	f.As(token).Post(feedPath+"/activate", object{"digest": f.first.Text("digest"), "reset_state": true}).Fault(403, "forbidden", "connections:write")

	// A release that is rolled back gives back what it has reset.
	f.SQL(`INSERT INTO connection_state SELECT key, 'mark', 'only here' FROM connections WHERE id = 'b'`)
	f.ask("activate", broken, reset).Fault(409, "rolled_back")
	equal(t, "state", f.state("b"), strings.Replace(rewritten, `["spent`, `["mark","only here"],["spent`, 1))

	f.ask("activate", f.first, reset).Want(200).Is("returns.#.state", `["restored","reset"]`)
	f.flows()
	equal(t, "state", f.state("b"), `[["cursor","2"],["spent by 2","true"]]`)
	f.Get("/admin/api/audit").Has("connection.reset_state")
}

func TestAnErasedConversationIsNotReceivedAgain(t *testing.T) {
	f := start(t)
	f.upload("2.0.0", "same-state").Is("active", "true")
	f.flows()
	f.Delete("/api/v1/connections/a/history?conversation_id=feed").Want(204)
	f.ask("activate", f.first, nil).Want(200).Is("returns.0.state", "kept")
	f.feed.Push("after")
	f.said = []string{"after"}
	f.caughtUp()
}

func TestAnOperatorSeesAndResetsTheState(t *testing.T) {
	f := start(t)
	f.flows()
	f.upload("2.0.0", "rewrites").Is("active", "true")
	f.flows()
	f.ask("activate", f.first, object{"keep_state": true, "no_check": true}).Want(200)
	f.WaitFor("/admin/api/connections/a", "status", "error")

	const path = "/admin/api/connections/a/state"
	f.SQL(`INSERT INTO connection_state SELECT key, 'typed', convert_to('it is ' || $1, 'UTF8') FROM connections`, releasetest.Token)
	page := f.Get(path+"?limit=3").Is("entries.#", "3", "next", "3")
	f.Get(path+"?after=3").Is("entries.0.value", "it is [redacted]", "next", "")
	token := f.Post("/admin/api/tokens", object{"name": "no messages", "permissions": []string{"connections:read"}}).Want(201).Text("token")
	f.As(token).Get(path).Fault(403, "forbidden", "messages:read")

	f.Delete(path).Fault(400, "invalid_request", "revision")
	f.Delete(path+"?revision="+page.Text("revision")).Want(200).Is("deleted", "3")
	f.Delete(path+"?revision="+page.Text("revision")).Fault(409, "stale_revision")
	f.flows()
	equal(t, "state", f.state("a"), `[["cursor","3"],["spent by 2","true"]]`)
	f.Get("/admin/api/audit").Has("connection.reset_state")
}

func TestStageTryPromoteAndAbandon(t *testing.T) {
	f := start(t)
	other := releasetest.StartFeed(t)
	f.Connect("b", other.Connection())
	second := f.stage("2.0.0", "renamed", "rewrites")
	try := object{"connection": "a", "settings": renames}
	versions := func() string { return f.Get("/admin/api/connections").Get("connections.#.[version,status]").Raw }

	f.ask("try", f.stage("1.5.0", "panics-in-open"), object{"connection": "a"}).Fault(409, "rolled_back")
	f.ask("try", second, object{"connection": "c"}).Fault(404, "not_found")
	f.ask("try", f.first, object{"connection": "a"}).Fault(409, "already_there")
	f.ask("try", second, try).Want(200).Is("active", "false", "on_trial", `["a"]`)
	equal(t, "on trial", versions(), `[["2.0.0","running"],["1.0.0","running"]]`)
	f.flows()
	// The connection is edited under the version that it runs.
	f.connection("a").Is("connector.secret_fields", `["key"]`)
	f.Connect("a", object{"plugin": "feed", "config": object{"url": f.feed.URL, "channel": "lobby", "allowed_user_ids": []string{"ann"}}})

	third := f.upload("3.0.0").Is("active", "false").Has("a trial is under way")
	f.ask("activate", third, nil).Fault(409, "trial_in_progress")
	f.ask("abandon", third, nil).Fault(409, "no_trial")
	f.Delete(feedPath+"/versions/"+second.Text("digest")).Fault(409, "in_use", "on trial")

	f.ask("abandon", second, nil).Want(200).Is("version", "1.0.0", "moves", `["a"]`)
	f.ask("abandon", second, nil).Fault(409, "no_trial")
	equal(t, "abandoned", versions(), `[["1.0.0","running"],["1.0.0","running"]]`)
	f.flows()

	f.ask("try", second, try).Want(200)
	f.ask("activate", second, object{"settings": renames}).Want(200).Is("moves", `["b"]`)
	equal(t, "promoted", versions(), `[["2.0.0","running"],["2.0.0","running"]]`)
	f.Get(connectors).Lacks("on_trial")
	f.flows()
	f.ask("activate", f.first, nil).Want(200).Is("returns.#.state", `["restored","restored"]`)
	f.flows()
}
