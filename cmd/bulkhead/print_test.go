package main

import (
	"bufio"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/connector/oci/ocitest"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// printed is the one JSON value of a command.
type printed struct {
	gjson.Result
	t *testing.T
}

// runJSON runs a command with --json. Its standard output must be one JSON value, and nothing else.
func runJSON(t *testing.T, succeeds bool, env []string, args ...string) printed {
	t.Helper()
	cmd := command(binary, env, append(slices.Clone(args), "--json")...)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	output, err := cmd.Output()
	if (err == nil) != succeeds || !json.Valid(output) {
		t.Fatalf("bulkhead %s --json: %v\n%s\n%s", strings.Join(args, " "), err, output, &complaint)
	}
	return printed{gjson.ParseBytes(output), t}
}

// has checks that the value at each path holds the text that follows it.
func (p printed) has(pathsAndTexts ...string) printed {
	p.t.Helper()
	for pair := range slices.Chunk(pathsAndTexts, 2) {
		if got := p.Get(pair[0]); !got.Exists() || !strings.Contains(got.String(), pair[1]) {
			p.t.Errorf("%s lacks %q in %.2000s", pair[0], pair[1], p.Raw)
		}
	}
	return p
}

// emptyConnector is a module with a connector's exports. Its bh_call traps.
const emptyConnector = "\x00asm\x01\x00\x00\x00" + "\x01\x0c\x02\x60\x01\x7f\x01\x7f\x60\x02\x7f\x7f\x01\x7e" + "\x03\x03\x02\x00\x01" + "\x05\x03\x01\x00\x01" +
	"\x07\x1f\x03\x06memory\x02\x00\x08bh_alloc\x00\x00\x07bh_call\x00\x01" + "\x0a\x0a\x02\x04\x00\x41\x08\x0b\x03\x00\x00\x0b"

const emptyManifest = `{"abi": 1, "id": "empty", "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"}}`

func writeFile(t *testing.T, dir, name, contents string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testenv.Check(t, os.WriteFile(path, []byte(contents), 0o600))
	return path
}

func TestAnAuthorsCommandsPrintJSON(t *testing.T) {
	t.Parallel()
	dir, registry := t.TempDir(), ocitest.Start(t)
	in := func(name string) string { return filepath.Join(dir, name) }
	runJSON(t, true, nil, "--version").has("version", "v1.0.0")
	runJSON(t, true, []string{"SHELL=/bin/bash"}, "completion").has("script", "complete -C")
	runJSON(t, true, nil, "connector", "new", in("hello")).has("id", "hello", "kind", "channel", "dir", dir)
	runJSON(t, false, nil, "connector", "build", dir).has("error", "failed", "message", "connector.json")

	bare, manifest := writeFile(t, dir, "bare.wasm", emptyConnector), writeFile(t, dir, "connector.json", emptyManifest)
	runJSON(t, false, nil, "connector", "pack", bare, "--manifest", manifest, "--id", "no id").has("error", "invalid_module", "field", "id")
	runJSON(t, true, nil, "connector", "pack", bare, "--manifest", manifest, "-o", in("empty.wasm")).has("id", "empty", "version", "1.0.0", "file", "empty.wasm")
	key := runJSON(t, true, nil, "connector", "keygen", in("acme")).Get("public_key").Str
	digest := runJSON(t, true, nil, "connector", "sign", in("empty.wasm"), "--key", in("acme.key")).has("signer", key).Get("digest").Str
	login := []string{"BULKHEAD_REGISTRY_USERNAME=" + ocitest.Username, "BULKHEAD_REGISTRY_PASSWORD=" + ocitest.Password}
	pinned := runJSON(t, true, login, "connector", "push", in("empty.wasm"), registry.Host+"/acme/empty").has("reference", "@sha256:").Get("reference").Str
	runJSON(t, true, login, "connector", "pull", pinned, "-o", in("pulled.wasm")).has("signer", key, "digest", digest)
	hosttest.Start(t).Post("/admin/api/connectors", fileText(t, in("pulled.wasm"))).Is("digest", digest)

	runJSON(t, true, nil, "release", "keygen", in("release.key")).has("public_key", "", "key_file", "release.key")
	writeFile(t, dir, "bulkhead-linux-amd64", "a binary")
	runJSON(t, true, nil, "release", "sign", dir, "v1.2.0", "--key", in("release.key")).has("binaries.linux/amd64", "bulkhead-linux-amd64")
	runJSON(t, true, nil, "agent", "list", "--logins", in("logins.json"))
	runJSON(t, false, nil, "agent", "logout", "nobody", "--logins", in("logins.json")).has("message", "nobody")
}

func TestAnOperatorsCommandsPrintJSON(t *testing.T) {
	t.Parallel()
	data, files := t.TempDir(), t.TempDir()
	at := func(data string) []string { return []string{"BULKHEAD_DATA=" + data} }
	runJSON(t, false, at(data), "doctor").has("#.status", "failed")

	server := command(binary, at(data), "serve", "--listen", "127.0.0.1:0", "--json")
	events := json.NewDecoder(testenv.Must(server.StdoutPipe())(t))
	testenv.Check(t, server.Start())
	t.Cleanup(func() { _ = server.Process.Signal(syscall.SIGTERM) }) // It has ended, unless the test failed.
	var running json.RawMessage
	testenv.Check(t, events.Decode(&running))
	printed{gjson.ParseBytes(running), t}.has("event", "running", "setup_url", "/setup#", "needs_operator", "true")
	runJSON(t, true, at(data), "operator", "add", "ada").has("name", "ada", "password", "")
	password := runJSON(t, true, at(data), "operator", "reset-password", "ada").Get("password").Str
	hosttest.NewClient(t, gjson.GetBytes(running, "url").Str, "").Post("/admin/api/login", object{"name": "ada", "password": password}).Want(200)
	archive := filepath.Join(files, "backup")
	runJSON(t, true, at(data), "backup", archive, "--with-key").has("file", archive, "notes", "master key")
	testenv.Check(t, server.Process.Signal(syscall.SIGTERM))
	if events.More() {
		t.Error("serve printed more than its event")
	}
	testenv.Check(t, server.Wait())

	moved := filepath.Join(t.TempDir(), "moved")
	runJSON(t, true, at(moved), "restore", archive).has("held", "true", "review.groups", "ada")
	code := runJSON(t, true, at(moved), "hold", "drop", "token", "--all").Get("code").Str
	runJSON(t, true, at(moved), "hold", "release", code).has("held", "false")
	runJSON(t, true, at(moved), "rotate-key").has("key_id", "", "damaged", "[]")
}

func TestTheCatalogCommandsPrintJSON(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	env := []string{"BULKHEAD_URL=" + h.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken}
	h.Save("desk", object{"plugin": "webhook", "enabled": false, "instructions": "Mine."}).Want(200)
	file := writeFile(t, t.TempDir(), "catalog.json", runJSON(t, true, env, "catalog", "export").Raw)
	h.Save("desk", object{"plugin": "webhook", "enabled": false, "instructions": "Theirs."}).Want(200)
	code := runJSON(t, true, env, "catalog", "import", file, "--dry-run").Get("code").Str
	runJSON(t, false, env, "catalog", "import", file).has("error", "confirmation_required", "result.code", code)
	runJSON(t, false, env, "catalog", "import", file, "--confirm", "wrong").has("error", "stale_preview", "field", "confirm")
	runJSON(t, true, env, "catalog", "import", file, "--confirm", code).has("changes.#", "1")
	runJSON(t, false, append(env, "BULKHEAD_TOKEN=wrong"), "catalog", "export").has("error", "unauthorized")
	h.Stop()
	runJSON(t, false, env, "catalog", "export").has("error", "unreachable")
}

func TestALoginPrintsOneLineForEachEvent(t *testing.T) {
	t.Parallel()
	h, home := hosttest.Start(t), t.TempDir()
	h.OpenShop()
	env := []string{"BULKHEAD_LOGINS=" + filepath.Join(home, "logins.json")}
	settings := writeFile(t, home, "orders.json", h.Get("/admin/api/clients/shop/connection-settings?workspace=orders").Body)
	for _, approved := range []bool{false, true} {
		login := command(binary, env, "agent", "login", settings, "--name", "clerk", "--json")
		lines := bufio.NewScanner(testenv.Must(login.StdoutPipe())(t))
		testenv.Check(t, login.Start())
		t.Cleanup(func() { _ = login.Process.Kill() }) // It has ended, unless the test failed.
		next := func() printed {
			lines.Scan()
			return printed{gjson.Parse(lines.Text()), t}
		}
		address := next().has("event", "authorize").Get("url").Str
		if approved {
			response, err := http.PostForm(address, url.Values{"account": {"clerk"}, "decision": {"approve"}})
			testenv.Check(t, err)
			response.Body.Close()
			next().has("event", "logged_in", "mcp_config.mcpServers.bulkhead.args", "clerk")
		} else {
			testenv.Check(t, login.Process.Signal(syscall.SIGINT))
			next().has("error", "failed", "message", "interrupted")
		}
		if more, err := lines.Scan(), login.Wait(); more || (err == nil) != approved {
			t.Errorf("it ended with %q and %v", lines.Text(), err)
		}
	}
	runJSON(t, true, env, "agent", "logout", "clerk").has("name", "clerk")
}

func TestAWriteThatIsRedirectedOrNotAnsweredFails(t *testing.T) {
	t.Parallel()
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasPrefix(r.URL.Path, "/empty/"):
			w.WriteHeader(http.StatusNoContent)
		case r.Method == http.MethodGet:
			_, _ = w.Write([]byte("{}")) // The command's exit status shows a failure.
		default:
			http.Redirect(w, r, "/moved", http.StatusMovedPermanently)
		}
	}))
	defer proxy.Close()
	file := writeFile(t, t.TempDir(), "catalog.json", "{}")
	for path, cause := range map[string]string{"": "nothing was done", "/empty": "did not answer as a Bulkhead host"} {
		wantText(t, run(t, false, []string{"BULKHEAD_URL=" + proxy.URL + path, "BULKHEAD_TOKEN=a"}, "catalog", "import", file), cause)
	}
}

func TestABackupThatLacksFilesFails(t *testing.T) {
	notes := maintenance.Note(maintenance.UnreadableNote, []string{"workspaces/a/locked"})
	if err := (backupCommand{printer: printer{JSON: true}}).report(notes); fault.Code(err) != "incomplete" {
		t.Errorf("got %v", err)
	}
}
