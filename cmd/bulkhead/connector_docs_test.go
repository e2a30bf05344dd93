package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/connector/oci/ocitest"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// terminal is a connector author's shell. It is outside the checkout, and cannot download Go modules.
type terminal struct {
	t   *testing.T
	dir string
	env []string
}

func newTerminal(t *testing.T, p *process) *terminal {
	return &terminal{t, t.TempDir(), []string{
		"PATH=" + filepath.Dir(binary) + ":" + os.Getenv("PATH"), "GOPROXY=off", "GOWORK=off", "NO_PROXY=*", "DOCKER_CONFIG=" + t.TempDir(),
		"BULKHEAD_URL=" + p.URL, "BULKHEAD_TOKEN=" + hosttest.AdminToken,
	}}
}

// run returns what a script printed, and stays in the folder where it ended.
func (term *terminal) run(script string) string {
	term.t.Helper()
	cmd := command("sh", term.env, "-ec", script+"\necho; pwd")
	cmd.Dir = term.dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		term.t.Fatalf("%s\n%v\n%s", script, err, output)
	}
	lines := strings.Split(strings.TrimSpace(string(output)), "\n")
	term.dir = lines[len(lines)-1]
	return string(output)
}

func (term *terminal) write(name, text string) {
	term.t.Helper()
	if err := os.WriteFile(filepath.Join(term.dir, name), []byte(text), 0o600); err != nil {
		term.t.Fatal(err)
	}
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// codeBlocks returns a page's code blocks in one language. It checks their count, so that a new block does not go untested.
func codeBlocks(t *testing.T, page, language string, count int) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(fileText(t, "../../docs/"+page), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != count {
		t.Fatalf("%s has %d blocks of %s, and the test expects %d", page, len(blocks), language, count)
	}
	return blocks
}

func TestTheAuthorsGuides(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "curl")
	p, registry := serve(t, t.TempDir()), ocitest.Start(t)
	term := newTerminal(t, p)

	steps := codeBlocks(t, "writing-a-connector.md", "sh", 4)
	wantText(t, term.run(steps[0]), "PASS")
	wantText(t, term.run(steps[1]), "Signed by nobody", "hello 0.1.0 is active")
	p.Connect("first", object{"plugin": "hello", "config": object{"allowed_user_ids": []string{"ada"}}, "secrets": object{"secret": "open-sesame"}})
	wantText(t, term.run(steps[2]), `"text":"Hello"`)
	wantText(t, term.run(steps[3]), "type Connector struct")

	steps = codeBlocks(t, "distributing.md", "sh", 4)
	term.run(steps[0])
	key := strings.TrimSpace(fileText(t, filepath.Join(term.dir, "../acme.pub")))
	wantText(t, term.run("ls -l ../acme.key; ! bulkhead connector keygen ../acme"), "-rw-------", "exists already")
	pushAndPull := strings.ReplaceAll(steps[1], "registry.example.com", registry.Host)
	wantText(t, term.run("! bulkhead connector push hello.wasm "+registry.Host+"/acme/hello"), "wants a user name")
	login := "export BULKHEAD_REGISTRY_USERNAME=" + ocitest.Username + " BULKHEAD_REGISTRY_PASSWORD=" + ocitest.Password + "\n"
	wantText(t, term.run(login+pushAndPull+"cmp hello.wasm pulled.wasm"), "@sha256:", "signed by "+key)
	term.run(`printf '{"auths": {"` + registry.Host + `": {"auth": "%s"}}}' "$(printf ` + ocitest.Username + ":" + ocitest.Password +
		` | base64)" > "$DOCKER_CONFIG/config.json"` + "\n" + pushAndPull)

	term.write("connector.json", strings.Replace(fileText(t, filepath.Join(term.dir, "connector.json")), "0.1.0", "0.2.0", 1))
	term.run("bulkhead connector pack hello.wasm --manifest connector.json")
	wantText(t, term.run(steps[2]), "first runs hello 0.2.0 on trial", "hello 0.2.0 is active")
	wantText(t, term.run(steps[3]), "hello      0.1.0", "hello 0.1.0 is active")

	wider := strings.NewReplacer("0.2.0", "0.3.0", `["POST"]`, `["POST", "PUT"]`, `["secret"]`, `["secret", "token"]`)
	term.write("connector.json", wider.Replace(fileText(t, filepath.Join(term.dir, "connector.json"))))
	wantText(t, term.run("bulkhead connector pack hello.wasm --manifest connector.json; ! bulkhead connector upload hello.wasm"), "waits", "POST, PUT", "first: ")
	wantText(t, term.run("! bulkhead connector activate hello 0.3.0"), "--force")
	wantText(t, term.run("bulkhead connector activate hello 0.3.0 --force; bulkhead connector remove hello 0.1.0"), "Removed hello 0.1.0")
	wantText(t, term.run(`! bulkhead connector remove hello; ! bulkhead connector remove hello ""`), "used by first", `has no version ""`)
	wantText(t, term.run("bulkhead connector list --json; bulkhead connector inspect pulled.wasm --json"), `"version": "0.3.0"`, `"signer": "`+key)
}

func TestTheConnectorsInC(t *testing.T) {
	t.Parallel()
	testenv.Program(t, "clang")
	testenv.Program(t, "wasm-ld")
	replies := make(chan string, 2)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); string(body) == "unwelcome" {
			w.WriteHeader(http.StatusForbidden)
		} else {
			replies <- r.Header.Get("Authorization") + " " + string(body)
		}
	}))
	defer receiver.Close()
	p := serve(t, t.TempDir(), "--allow-private", hosttest.Address(receiver.URL))
	term := newTerminal(t, p)
	if err := os.CopyFS(term.dir, os.DirFS("../../docs/examples/c-connector")); err != nil {
		t.Fatal(err)
	}
	term.run(codeBlocks(t, "examples/c-connector/README.md", "sh", 1)[0])
	p.Connect("notes", object{
		"plugin": "notes", "config": object{"reply_url": receiver.URL, "allowed_user_ids": []string{"webhook"}},
		"secrets": object{"secret": "open-sesame", "token": "reply-token"},
	})
	long := strings.Repeat("Grüße 👋", 10_000)
	for _, delivery := range [][2]string{{"1", "short"}, {"1", "repeated"}, {"2", long}} {
		p.As("").With("X-Secret", "open-sesame").With("X-Id", delivery[0]).Post("/hooks/notes", delivery[1]).Want(200)
	}
	p.Get("/api/v1/messages").Has(`"short"`, `"`+long+`"`).Lacks("repeated")
	for text, status := range map[string]string{long: "sent", "unwelcome": "failed"} {
		queued := p.Post("/api/v1/connections/notes/messages", object{"conversation_id": "notes", "text": text}).Want(202)
		p.WaitFor("/api/v1/outbox/"+queued.Text("id"), "status", status)
	}
	if got := <-replies; got != "Bearer reply-token "+long {
		t.Errorf("the reply is %.80q, of %d bytes", got, len(got))
	}

	// The ABI's page has a minimal connector too.
	manual := fileText(t, "../../docs/abi.md")
	term.write("hello.c", codeBlocks(t, "abi.md", "c", 1)[0])
	term.write("connector.json", regexp.MustCompile(`\{"abi": 1, "id": "hello".*`).FindString(manual))
	term.run(codeBlocks(t, "abi.md", "sh", 1)[0] + "bulkhead connector upload hello.wasm")
	p.Connect("hello", object{"plugin": "hello", "config": object{"allowed_user_ids": []string{"s"}}})
	p.As("").Post("/hooks/hello", "").Want(200)
	p.Get("/api/v1/messages?connection=hello").Has(`"ping"`)
}
