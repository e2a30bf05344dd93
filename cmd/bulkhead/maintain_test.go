package main

import (
	"crypto/x509"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestLookingAfterAHost(t *testing.T) {
	t.Parallel()
	data, moved, files := t.TempDir(), filepath.Join(t.TempDir(), "moved"), t.TempDir()
	wantText(t, run(t, false, nil, "doctor", "--data", data), "failed", "holds no database")
	p := serve(t, data)
	wantText(t, run(t, true, nil, "doctor", "--data", data, "--public-url", p.URL+"/"), "ok       database", "ok       master key", "ok       clock", "ok       public URL")
	wantText(t, run(t, false, []string{"BULKHEAD_MASTER_KEY=AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="}, "doctor", "--data", data), "failed   master key", "use the original")

	password := func(args ...string) string {
		return regexp.MustCompile(`password is (\S+)`).FindStringSubmatch(run(t, true, nil, append(args, "--data", data)...))[1]
	}
	lost, found := password("operator", "add", "ada"), password("operator", "reset-password", " Ada")
	wantText(t, run(t, false, nil, "operator", "reset-password", "nobody", "--data", data), "no operator named")
	p.As("").Post("/admin/api/login", object{"name": "ada", "password": lost}).Want(401)

	catalog := filepath.Join(files, "catalog.json")
	testenv.Check(t, os.WriteFile(catalog, []byte("\uFEFF{\"version\": 1, \"connections\": {\"chat\": {\"plugin\": \"telegram\", \"enabled\": false,\r\n"+
		"\"config\": {\"api_base\": \"http://127.0.0.1:1\"}, \"secrets\": {\"token\": \"1:a-made-up-token\"}}}}\r\n"), 0o600))
	run(t, true, p.env(), "catalog", "import", catalog)
	exported := run(t, true, p.env(), "catalog", "export")
	wantText(t, exported, `"version": 1`, `"chat"`)

	archive := filepath.Join(files, "backup.gz")
	wantText(t, run(t, true, nil, "backup", archive, "--data", data, "--with-key"), "holds the master key", "the workspaces in")
	wantText(t, run(t, false, nil, "rotate-key", "--data", data), "stop every replica")
	p.signal(syscall.SIGTERM)
	wantText(t, run(t, true, nil, "restore", archive, "--data", moved), "ada  admin", "The host is held")
	wantText(t, run(t, false, nil, "hold", "drop", "operator", "--data", moved), "--all")
	code := regexp.MustCompile(`hold release (\S+)`).FindStringSubmatch(run(t, true, nil, "hold", "show", "--data", moved))[1]
	run(t, true, nil, "hold", "release", code, "--data", moved)
	wantText(t, run(t, true, nil, "rotate-key", "--data", moved), "in force", "master.key.previous")
	wantText(t, run(t, true, nil, "operator", "list", "--data", moved, "--json"), `"ada"`)

	p = serve(t, moved, "--log-format", "json", "--log-level", "debug")
	id := p.As("").Post("/admin/api/login", object{"name": "ada", "password": found}).Want(200).Header.Get("X-Request-Id")
	wantText(t, p.output(), `"request_id":"`+id+`"`)
	if again := run(t, true, p.env(), "catalog", "export"); again != exported {
		t.Errorf("the catalog changed from\n%s\nto\n%s", exported, again)
	}
	p.Get("/admin/api/connections/chat").Is("configured_secrets.0", "token")
}

func TestTheShellCompletesCommandsAndFlags(t *testing.T) {
	t.Parallel()
	wantText(t, run(t, true, []string{"COMP_LINE=bulkhead rot"}), "rotate-key")
	wantText(t, run(t, true, []string{"COMP_LINE=bulkhead serve --eg"}), "--egress-proxy")
	wantText(t, run(t, true, []string{"SHELL=/bin/bash"}, "completion"), "complete -C")
}

func TestVersionAsAFlag(t *testing.T) {
	t.Parallel()
	wantText(t, run(t, true, nil, "--version"), run(t, true, nil, "version"))
	wantText(t, run(t, false, nil, "connector", "inspect", "--version"), "unknown flag")
}

func TestServingHTTPS(t *testing.T) {
	t.Parallel()
	// This server is only for its certificate, and the client that trusts it.
	source := httptest.NewTLSServer(nil)
	source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	testenv.Check(t, err)
	both := filepath.Join(t.TempDir(), "tls.pem")
	testenv.Check(t, os.WriteFile(both, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: source.Certificate().Raw}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600))
	wantText(t, run(t, false, nil, "serve", "--tls-cert", both), "--tls-key")
	p := serve(t, t.TempDir(), "--tls-cert", both, "--tls-key", both)
	response, err := source.Client().Get(p.URL + "/healthz")
	testenv.Check(t, err)
	defer response.Body.Close()
	if response.TLS == nil || response.StatusCode != http.StatusOK {
		t.Errorf("%s answered %s", p.URL, response.Status)
	}
}
