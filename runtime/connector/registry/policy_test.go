package registry_test

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci/ocitest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const signing = "/admin/api/signing"

type author struct {
	public  pack.PublicKey
	private []byte
}

func newAuthor(t *testing.T) (a author) {
	var err error
	a.public, a.private, err = pack.GenerateKey()
	return testenv.Must(a, err)(t)
}

func (a author) signed(t *testing.T, version string) []byte {
	return testenv.Must(pack.Sign(module(t, version, ""), testenv.Must(pack.ParsePrivateKey(a.private))(t)))(t)
}

func requireSignatures(c *hosttest.Client, keys ...pack.PublicKey) hosttest.Reply {
	list := []object{}
	for _, key := range keys {
		list = append(list, object{"name": "Acme", "key": key})
	}
	return c.Put(signing, object{"revision": c.Get(signing).Text("revision"), "required": true, "keys": list})
}

func TestOnlyATrustedSignaturePassesWhenOneIsRequired(t *testing.T) {
	t.Parallel()
	h, acme, stranger := hosttest.Start(t), newAuthor(t), newAuthor(t)
	unsigned := h.Post(path, module(t, "1", "")).Want(201)
	unknown := h.Post(path, stranger.signed(t, "2")).Want(201).Has(string(stranger.public)).Lacks("trusted")
	requireSignatures(h.Client, acme.public).Want(200)
	equal(t, "marked", h.Get(path).Get(`connectors.#(untrusted==true)#.id`).Raw, `["mine"]`)

	code, manifest := acme.signed(t, "3"), bytes.Replace(acme.signed(t, "3"), []byte("mine"), []byte("mime"), 1)
	code[bytes.IndexByte(code, 0xa0)] ^= 1
	h.Post(path, code).Fault(422, "bad_signature")
	h.Post(path, manifest).Fault(422, "bad_signature")
	h.Post(path, module(t, "3", "")).Fault(422, "signature_required")
	h.Post(path, stranger.signed(t, "3")).Fault(422, "untrusted_signature", string(stranger.public))
	third := h.Post(path, acme.signed(t, "3")).Want(201).Has(`"active":false`, `"trusted_as":"Acme"`, "It is signed by Acme, and 2 by")

	activate(h.Client, unsigned).Fault(422, "signature_required")
	activate(h.Client, third).Want(200)
	activate(h.Client, unknown).Fault(422, "untrusted_signature")
	h.Post(path, acme.signed(t, "4")).Want(201).Is("active", "true")
	postgrestest.Connect(t, h.Config.DatabaseURL).MustExec(`UPDATE connector_versions SET module = $1 WHERE digest = $2`, code, third.Text("digest"))
	activate(h.Client, third).Fault(422, "bad_signature")

	// A bundled connector is part of the binary.
	h.Connect("hooks", hosttest.WebhookConnection(""))
	h.Post(path+"/webhook/activate", object{"digest": "bundled"}).Want(200)
}

func TestThePluginFolderObeysThePolicy(t *testing.T) {
	t.Parallel()
	h, acme := hosttest.Start(t), newAuthor(t)
	requireSignatures(h.Client).Want(200)
	dir := h.Get("/admin/api/connections").Text("plugin_path")
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "signed.wasm"), acme.signed(t, "1"), 0o600))
	testenv.Check(t, os.WriteFile(filepath.Join(dir, "unsigned.wasm"), module(t, "2", ""), 0o600))
	h.Get("/admin/api/connections").Has("unknown key", "only signed").Lacks(`"mine"`)
	requireSignatures(h.Client, acme.public).Want(200)
	h.Get("/admin/api/connections").Has(`"mine"`, "only signed").Lacks("unknown key")
}

func TestOnlyAnAdminChangesThePolicy(t *testing.T) {
	t.Parallel()
	h, acme := hosttest.Start(t), newAuthor(t)
	requireSignatures(h.Operator("ed", "editor"), acme.public).Fault(403, "forbidden", "system:write")
	requireSignatures(h.Client, pack.PublicKey(acme.private)).Fault(400, "invalid_request", "private key", "keys.0.key").Lacks("BEGIN")
	requireSignatures(h.Client, acme.public, " "+acme.public).Fault(400, "invalid_request", "already trusted")
	before := h.Get(signing).Has(`"required":false`, `"keys":[]`).Text("revision")
	h.Put(signing, object{"revision": before, "required": true}).Fault(400, "invalid_request", "keys")
	requireSignatures(h.Client, acme.public).Want(200)
	h.Put(signing, object{"revision": before, "required": false, "keys": []object{}}).Fault(409, "stale_revision")
	h.Get("/admin/api/audit").Has("signing.save", string(acme.public))
}

func TestInstallingFromARegistryKeepsNoCredential(t *testing.T) {
	t.Parallel()
	h, acme, registry := hosttest.Start(t), newAuthor(t), ocitest.Start(t)
	repository := registry.Host + "/acme/mine"
	client := oci.Client{Reference: testenv.Must(oci.ParseReference(repository))(t), Credential: oci.Credential{Username: ocitest.Username, Password: ocitest.Password}}
	pinned := testenv.Must(client.Push(t.Context(), acme.signed(t, "1")))(t)
	testenv.Must(client.Push(t.Context(), module(t, "2", "")))(t)
	requireSignatures(h.Client, acme.public).Want(200)
	pull := func(reference, password string) hosttest.Reply {
		return h.Post(path+"/pull", object{"reference": reference, "username": ocitest.Username, "password": password}).Lacks(ocitest.Password)
	}

	h.Post(path+"/pull", object{"reference": pinned}).Fault(422, "registry_denied", "wants a user name")
	pull(pinned, ocitest.Password+"x").Fault(422, "registry_denied")
	pull("ada:"+ocitest.Password+"@"+pinned, "x").Fault(400, "invalid_request")
	pull(hosttest.Address(h.URL)+"/acme/mine:1", ocitest.Password).Fault(502, "registry_failed", "own listener")
	pull(repository+":2", ocitest.Password).Fault(422, "signature_required")
	pull(repository+":1", ocitest.Password).Want(201).Has(`"active":true`, pinned)
	pull(pinned, ocitest.Password+"\n").Want(201)

	var stored string
	testenv.Check(t, postgrestest.Connect(t, h.Config.DatabaseURL).Get(&stored, `
		SELECT string_agg(query_to_xml('SELECT * FROM ' || tablename, false, false, '')::text, '') FROM pg_tables WHERE schemaname = 'public'`))
	if seen := stored + h.Log(); strings.Contains(seen, ocitest.Password) || !strings.Contains(seen, pinned) {
		t.Error("the password was kept, or the search missed the tables")
	}
}
