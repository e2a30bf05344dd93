package release_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connection/release/releasetest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci/ocitest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// idle is a version of the connector "idle", with further keys in its manifest.
func idle(version, more string) []byte {
	return hosttest.Pack(wasmtest.Replying([]byte{0xa0}), `{"abi": 1, "id": "idle", "version": "`+version+`", "channel": {}`+more+`}`)
}

func signer(t *testing.T) func([]byte) []byte {
	_, private, err := pack.GenerateKey()
	testenv.Check(t, err)
	key := testenv.Must(pack.ParsePrivateKey(private))(t)
	return func(wasm []byte) []byte { return testenv.Must(pack.Sign(wasm, key))(t) }
}

func TestAVersionIsItsBytes(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	first := h.Post(connectors, idle("1.0.0", "")).Want(201)
	h.Post(connectors, idle("1.0.0", "")).Want(201).Is("active", "true", "digest", first.Text("digest"))
	h.Post(connectors, idle("1.0.0", `, "name": "Other"`)).Fault(409, "version_exists", "idle 1.0.0", "give this module a new")
	h.Post(connectors, hosttest.Pack(wasmtest.Looping(), `{"abi": 1, "id": "idle", "version": "1.0.0", "channel": {}}`)).Fault(409, "version_exists")
	h.Post(connectors, signer(t)(idle("1.0.0", ""))).Want(201).Is("active", "true")
	h.Post(connectors, idle("1.0.0+dev", "")).Want(201)
	h.Post(connectors, idle("1.0.0+dev", `, "name": "Other"`)).Want(201)

	statuses := hosttest.Race(2, func(i int) hosttest.Reply {
		return h.Post(connectors, idle("2.0.0", `, "name": "`+[]string{"One", "Two"}[i]+`"`))
	})
	if statuses[201] != 1 || statuses[409] != 1 {
		t.Errorf("two modules under one version at once: %v", statuses)
	}
}

func TestADoubtfulSuccessorWaits(t *testing.T) {
	t.Parallel()
	h, registry := hosttest.Start(t), ocitest.Start(t)
	acme, stranger := signer(t), signer(t)
	pull := func(repository, version string, wasm []byte) hosttest.Reply {
		reference := registry.Host + "/" + repository + ":" + version
		client := oci.Client{Reference: testenv.Must(oci.ParseReference(reference))(t), Credential: oci.Credential{Username: ocitest.Username, Password: ocitest.Password}}
		testenv.Must(client.Push(t.Context(), wasm))(t)
		return h.Post(connectors+"/pull", object{"reference": reference, "username": ocitest.Username, "password": ocitest.Password}).Want(201)
	}
	waits := func(reply hosttest.Reply, doubt string) {
		t.Helper()
		reply.Is("active", "false", "doubts.#", "1").Has(doubt)
		if want := strings.TrimSuffix(strings.TrimPrefix(doubt, "It"), "."); !strings.Contains(reply.Text("waits"), want) {
			t.Errorf("it waits since %q, want %q", reply.Text("waits"), want)
		}
	}
	pull("acme/idle", "1.10.0", acme(idle("1.10.0", ""))).Is("active", "true")
	waits(pull("acme/idle", "1.9.0", acme(idle("1.9.0", ""))), "It is older than 1.10.0")
	waits(pull("acme/idle", "2.0.0", idle("2.0.0", "")), "It is not signed")
	waits(pull("acme/idle", "2.0.1", stranger(idle("2.0.1", ""))), "It is signed by ed25519:")
	waits(pull("stranger/weather", "2.0.2", acme(idle("2.0.2", ""))), "/stranger/weather, and 1.10.0 from")
	waits(h.Post(connectors, acme(idle("2.0.3", ""))), "It comes from a file")
	pull("acme/idle", "2.1.0", acme(idle("2.1.0", ""))).Is("active", "true")
}

func TestARemovedConnectorStaysRemoved(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	folder := h.Get("/admin/api/connections").Text("plugin_path")
	testenv.Check(t, os.MkdirAll(folder, 0o700), os.WriteFile(filepath.Join(folder, "idle.wasm"), idle("1.0.0", ""), 0o600))
	h.Get("/admin/api/connections").Has(`"id":"idle"`)
	h.Delete(connectors + "/idle").Want(204)
	h.Get("/admin/api/connections").Lacks(`"id":"idle"`).Has("an operator has removed this module")
	h = h.Restart()
	h.Get("/admin/api/connections").Lacks(`"id":"idle"`)
	h.Post(connectors, idle("1.0.0", "")).Want(201)
	h.Get("/admin/api/connections").Has(`"id":"idle"`).Is("plugin_errors", "[]")
}

func TestAnActivationNamesWhatItWasComparedWith(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	const reaches = `, "endpoints": {"api": {"origin": {"url": "https://wide.example"}, "methods": ["POST"]}}`
	activate := func(version hosttest.Reply, key, value string) hosttest.Reply {
		return h.Post(connectors+"/idle/activate", object{"digest": version.Text("digest"), key: value})
	}
	first, second := h.Post(connectors, idle("1", "")), h.Post(connectors, idle("2", reaches))
	activate(second, "from", first.Text("digest")).Want(200)
	third := h.Post(connectors+"?activate=false", idle("3", reaches)).Is("compared_with.version", "2").Lacks("widens")

	// Another tab rolls back.
	back := activate(first, "from", second.Text("digest")).Want(200)
	equal(t, "drops", back.Get("drops").Raw, `["Sends POST requests to https://wide.example."]`)
	activate(third, "from", third.Text("compared_with.digest")).Fault(409, "stale_revision", "the connections are on 1,")
	activate(third, "revision", third.Text("revision")).Fault(409, "stale_revision")
	third = h.Get(connectors + "/idle/versions/" + third.Text("digest")).Has("widens")
	h.Connect("added", object{"plugin": "idle"})
	activate(third, "revision", third.Text("revision")).Fault(409, "stale_revision")
}

func TestAConnectionNamesWhereItsTokenGoes(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Post(connectors, idle("1", `, "schema": {"properties": {"base": {"type": "string", "default": "https://vendor.example"},
			"live": {"type": "boolean", "default": false}, "token": {"type": "string", "writeOnly": true}}},
		"endpoints": {"api": {"origin": {"config": "base"}, "methods": ["GET"]}, "live": {"when": {"live": true}, "origin": {"url": "https://live.example"}, "methods": ["GET"]}},
		"credentials": [{"secret": "token", "endpoint": "api", "header": "X-Token"}, {"secret": "token", "endpoint": "live", "header": "X-Token"}]`)).Want(201)
	h.Connect("c", object{"plugin": "idle", "config": object{"base": "https://elsewhere.example"}})
	equal(t, "secrets", h.Get("/admin/api/connections/c").Get("connector.capabilities.secrets").Raw,
		`["The secret \"token\" goes to https://elsewhere.example in the header X-Token."]`)
}

func TestADevelopmentBuildEndsWithItsCommand(t *testing.T) {
	f := start(t)
	f.flows()
	build := func(traits ...string) object {
		named := object{"digest": f.Post(connectors+"?activate=false", releasetest.Module("1.0.0+dev", traits...)).Want(201).Text("digest")}
		f.Post(feedPath+"/dev", named).Want(200).Is("active", "true")
		return named
	}
	f.Post(feedPath+"/dev", object{"digest": f.first.Text("digest")}).Fault(400, "invalid_request", "+dev")
	// There are more builds than a connection has restore points.
	var builds []object
	for _, trait := range []string{"a", "b", "c", "d", "e", "f"} {
		builds = append(builds, build("rewrites", trait))
	}
	f.flows()
	f.Put(feedPath+"/dev", builds[0]).Fault(409, "build_ended")
	f.Put(feedPath+"/dev", builds[5]).Want(200)
	f.Delete(feedPath+"/dev?digest="+builds[5]["digest"].(string)).Want(200).Is("version", "1.0.0")
	f.flows()

	// This one's command is killed.
	build("rewrites")
	f.flows()
	f.SQL(`UPDATE dev_builds SET expires_at = now() - interval '1 second'`)
	f.stage("9.0.0") // Any change wakes the host, which spares the test its periodic look.
	f.WaitFor("/admin/api/connections/a", "[version,status]", `["1.0.0","running"]`)
	f.flows()
}
