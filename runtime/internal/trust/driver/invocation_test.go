package driver

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// tracker answers by the last segment of the path.
func tracker(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path[strings.LastIndex(r.URL.Path, "/")+1:] {
	case "no":
		http.Error(w, "locked", http.StatusForbidden)
	case "gone":
		http.NotFound(w, r)
	case "broken":
		w.WriteHeader(http.StatusBadGateway)
	case "large":
		fmt.Fprint(w, oversized)
	case "seen":
		http.Redirect(w, r, "/v1/done", http.StatusSeeOther)
	case "moved":
		http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
	default:
		fmt.Fprint(w, "done")
	}
}

var commentAndClose = abi.Operation{Requests: []abi.Step{
	{Method: "POST", Path: "/v1/find/{q}", ReadOnly: true},
	{Method: "POST", Path: "/v1/comment/{id}"},
	{Method: "POST", Path: "/v1/close/{id}"},
}}.Normalized()

// posts makes a POST to each path under /v1, and relays the outcome of the last.
func posts(paths ...string) script.Script {
	var list []abi.Request
	for _, path := range paths {
		list = append(list, post("api", "/v1/"+path, ""))
	}
	return requests(list...)
}

// invokeEach starts one guest for several scripts, and returns the function that calls an operation with one of them.
func invokeEach(t *testing.T, server *platform, scripts []script.Script) func(int, abi.Operation, Recorder) Invoked {
	set := script.Set{}
	for i, s := range scripts {
		set[fmt.Sprint("invoke ", i)] = s
	}
	p := start(t, setup{config: server.config(), scripts: set})
	identity := clerk
	identity.SubjectPaths = []string{"/v1/users/{clerk}"}
	return func(i int, operation abi.Operation, record Recorder) Invoked {
		operation.Name = fmt.Sprint(i)
		return p.InvokeRecorded(t.Context(), operation, "{}", identity, record)
	}
}

func TestOutcomesOfSeveralRequests(t *testing.T) {
	ending := func(s script.Script, reply abi.Reply) script.Script {
		return script.Script{Calls: s.Calls, Reply: reply}
	}
	permanent := abi.Reply{Err: abi.Errorf("failed", "private words")}
	invalid := abi.Reply{Err: abi.Errorf(abi.CodeInvalid, "no such label")}
	fine := abi.Reply{OK: testenv.Must(abi.Marshal(abi.ToolResult{Text: "fine"}))(t)}
	rejected := abi.Reply{OK: testenv.Must(abi.Marshal(abi.ToolResult{Text: "not ok", Rejected: true}))(t)}
	comment := abi.Operation{Method: "POST", Path: "/v1/comment/{id}", Writes: true}
	lookup := abi.Operation{Method: "POST", Path: "/v1/find/{q}", ReadOnly: true}
	graph := abi.Operation{Writes: true, Requests: []abi.Step{{Method: "POST", Path: "/v1/graph", ReadOnly: true}, {Method: "POST", Path: "/v1/graph"}}}
	elsewhere := abi.Request{Method: "POST", URL: "http://127.0.0.1:1/v1/close/1"}
	tests := []struct {
		name      string
		operation abi.Operation
		script    script.Script
		outcome   InvokeOutcome
		left      int
		text      string
	}{
		{"all are made", commentAndClose, posts("find/a", "find/b", "comment/1", "close/1"), Executed, 4, "done"},
		{"in another order", commentAndClose, posts("close/1", "comment/1"), Executed, 2, "done"},
		{"the second is undeclared", comment, posts("comment/1", "close/1"), Uncertain, 1, "does not declare this request"},
		{"the manifest refuses the second", comment, requests(post("api", "/v1/comment/1", ""), get("api", "/v2")), Uncertain, 1, "manifest"},
		{"a write is repeated", commentAndClose, posts("comment/1", "comment/2"), Uncertain, 1, "Sent: POST /v1/comment/{id} (200). Not sent: POST /v1/close/{id}."},
		{"an error after a 200", comment, ending(posts("comment/1"), permanent), Uncertain, 1, "answered 200, and the connector then reported an error"},
		{"an error after a 303", comment, ending(posts("comment/seen"), permanent), Uncertain, 1, "answered 303"},
		{"invalid after a 200", comment, ending(posts("comment/1"), invalid), Uncertain, 1, "reported an error"},
		{"a crash between two", commentAndClose, script.Script{Calls: posts("comment/1").Calls, Panic: true}, Uncertain, 1, "crashed"},
		{"the second is rejected", commentAndClose, posts("comment/1", "close/no"), Uncertain, 2, "rejected a request with status 403"},
		{"the guest hides that", commentAndClose, ending(posts("comment/1", "close/no"), fine), Uncertain, 2, "status 403"},
		{"the guest hides a refusal", commentAndClose, ending(posts("comment/1", "shut/1"), fine), Uncertain, 1, "does not declare"},
		{"the guest hides a refused URL", commentAndClose, ending(requests(post("api", "/v1/comment/1", ""), elsewhere), fine), Uncertain, 1, "manifest"},
		{"a later read is rejected", commentAndClose, posts("comment/1", "find/no"), Uncertain, 2, "status 403"},
		{"no write follows a doubt", commentAndClose, posts("comment/broken", "close/1"), Uncertain, 1, "status 502"},
		{"the first answer is too large", commentAndClose, posts("comment/large"), Uncertain, 1, "too large"},
		{"the last answer is too large", commentAndClose, posts("comment/1", "close/large"), Executed, 2, "too large"},
		{"one is left out", commentAndClose, posts("comment/1"), Executed, 1, "Not sent: POST /v1/close/{id}."},
		{"the first is not needed", commentAndClose, posts("comment/no", "close/1"), Executed, 2, "Rejected: POST /v1/comment/{id} (403)."},
		{"the first is rejected", commentAndClose, posts("comment/no"), Rejected, 1, "locked"},
		{"the guest hides that too", commentAndClose, ending(posts("comment/no"), fine), Rejected, 1, "fine"},
		{"the guest hides the rejection of its one write", comment, ending(posts("comment/no"), fine), Rejected, 1, "fine\n\n[From the host: not every write was made. Rejected: POST /v1/comment/{id} (403).]"},
		{"what it should remove is gone", comment, ending(posts("comment/gone"), fine), Executed, 1, "Rejected: POST /v1/comment/{id} (404)."},
		{"an error after a rejection", comment, ending(posts("comment/no"), permanent), Rejected, 1, "answered 403"},
		{"an error after a rejected read", lookup, ending(posts("find/gone"), permanent), Rejected, 1, "answered 404"},
		{"a read hides a refused write", lookup, ending(posts("find/a", "comment/1"), fine), Executed, 1, "may be undeclared.]"},
		{"a refusal in a 200", comment, ending(posts("comment/1"), rejected), Rejected, 1, "not ok"},
		{"the same after a write", commentAndClose, ending(posts("comment/1", "close/1"), rejected), Uncertain, 2, "after a write had been accepted"},
		{"the same before another", commentAndClose, ending(posts("comment/1"), rejected), Uncertain, 1, "after a write had been accepted"},
		{"a read is refused, and the guest hides it", lookup, ending(requests(get("api", "/v1/version"), post("api", "/v1/other", "")), fine), Unsent, 1, "not sent"},
		{"the lookup is rejected", commentAndClose, posts("find/no"), Rejected, 1, "locked"},
		{"the lookup refuses the arguments", commentAndClose, ending(posts("find/a"), invalid), Refused, 1, "no such label"},
		{"the lookup fails", commentAndClose, ending(posts("find/broken"), permanent), Unsent, 1, "status 502"},
		{"success without a write", commentAndClose, posts("find/a"), Unsent, 1, "nothing has changed"},
		{"a lookup that may be the write", graph, ending(posts("graph"), permanent), Uncertain, 1, "reported an error"},
		{"both at one path", graph, posts("graph", "graph", "graph"), Uncertain, 2, "made already"},
		{"an error after a read", lookup, ending(posts("find/a"), permanent), Uncertain, 1, "reported an error"},
		{"a read is too large", lookup, posts("find/large"), Executed, 1, "too large"},
	}
	var scripts []script.Script
	for _, test := range tests {
		scripts = append(scripts, test.script)
	}
	server := serve(t, tracker)
	call := invokeEach(t, server, scripts)
	for i, test := range tests {
		before := len(server.received())
		got := call(i, test.operation, nil)
		if left := len(server.received()) - before; got.Outcome != test.outcome || !strings.Contains(got.Text, test.text) || left != test.left || len(got.Requests) != left {
			t.Errorf("%s: %d left, and got %+v; want %d, %s and %q", test.name, left, got, test.left, test.outcome, test.text)
		}
		if strings.Contains(got.Text, "private words") || test.script.Reply.Err == permanent.Err && got.Answer != "private words" {
			t.Errorf("%s: the guest's words belong in the answer alone: %+v", test.name, got)
		}
	}
}

func TestTheLogHasNoPathOrQueryOfACall(t *testing.T) {
	server := serve(t, cutOff)
	quoting := func(r abi.Request, text string) script.Script {
		return script.Script{Calls: requests(r).Calls, Reply: abi.Reply{Err: abi.Errorf("failed", "%s", text)}}
	}
	scripts := script.Set{
		"invoke unanswered": quoting(get("api", "/v1/patient/cut"), `Get "http://clinic.test/v1/patient/cut?q=\"patient\"": no response came`),
		"invoke undeclared": quoting(post("api", "/v1/patient", ""), "POST https://clinic.test?q=patient was denied"),
		"invoke unlisted":   quoting(get("api", "/v2/patient"), `open "/v2/`+strings.Repeat("a patient ", 1000)+`"`),
	}
	p := start(t, setup{config: server.config(), scripts: scripts})
	for _, name := range []string{"unanswered", "undeclared", "unlisted"} {
		got := p.Invoke(t.Context(), abi.Operation{Name: name, Method: "GET", Path: "/v1/{name}/cut"}, "{}", clerk)
		if !strings.Contains(got.Answer, "patient") {
			t.Errorf("%s: the report is not whole: %+v", name, got)
		}
	}
	log := strings.Join(snapshot(p, &p.logged), "\n")
	if strings.Contains(log, "patient") {
		t.Errorf("the log has an argument:\n%s", log)
	}
	for _, want := range []string{`unanswered: Get "http://clinic.test/…": no response came`, "POST https://clinic.test/… was denied",
		`unlisted: refused: the endpoint "api" does not list the path "/…"`} {
		if !strings.Contains(log, want) {
			t.Errorf("the log lacks %q:\n%s", want, log)
		}
	}
}

func TestNoGuestRepeatsAWriteOrHidesOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	scripts := make([]script.Script, 30)
	for i := range scripts {
		var paths []string
		for range 1 + random.IntN(4) {
			paths = append(paths, []string{"find", "comment", "close", "other"}[random.IntN(4)]+"/"+[]string{"1", "1", "no", "broken"}[random.IntN(4)])
		}
		if scripts[i] = posts(paths...); random.IntN(3) == 0 {
			scripts[i].Relay, scripts[i].Reply.Err = false, abi.Errorf([]string{abi.CodeInvalid, "failed"}[random.IntN(2)], "no")
		}
	}
	server := serve(t, tracker)
	call := invokeEach(t, server, scripts)
	for i := range scripts {
		before := len(server.received())
		got, count, changed := call(i, commentAndClose, nil), map[string]int{}, false
		for _, r := range server.received()[before:] {
			parts := strings.Split(r.URL.Path, "/")
			count[parts[2]]++
			changed = changed || parts[2] != "find" && parts[3] != "no"
		}
		if count["comment"] > 1 || count["close"] > 1 || count["other"] > 0 || changed != (got.Outcome == Executed || got.Outcome == Uncertain) {
			t.Errorf("script %d: the server saw %v, and the call is %+v", i, count, got)
		}
	}
}

func TestARequestIsRecordedBeforeItLeaves(t *testing.T) {
	server := serve(t, tracker)
	var records []string
	got := invokeEach(t, server, []script.Script{posts("comment/1", "close/1")})(0, commentAndClose, func(_ context.Context, sent []SentRequest) error {
		records = append(records, fmt.Sprint(len(server.received()), len(sent), sent[0].Status, " ", sent[len(sent)-1].Path))
		if len(sent) == 2 {
			return errors.New("the database is gone")
		}
		return nil
	})
	equal(t, "records", strings.Join(records, ", "), "0 1 0 /v1/comment/1, 1 2 200 /v1/close/1")
	if got.Outcome != Uncertain || !strings.Contains(got.Text, "journal") || len(server.received()) != 1 || len(got.Requests) != 1 {
		t.Errorf("a request that could not be recorded: %+v", got)
	}
}

func TestEveryRequestOfACallHasTheIdentity(t *testing.T) {
	read := func(path, query string) abi.Request {
		return abi.Request{Target: abi.Target{Endpoint: "api", Path: path, Query: query}}
	}
	tests := []struct {
		request abi.Request
		seen    []string
	}{
		{read("/v1/ann/raw/a/b.txt", ""), []string{"/v1/ann/raw/a/b.txt"}},
		{read("/v1/users/ann/mail", ""), nil}, // "users" stands where the operation has the subject.
		{read("/v1/bob/raw/a/b.txt", ""), nil},
		{read("/V1/bob", ""), nil},
		{read("/v1/ann/raw/a", "x=1;clerk=bob"), []string{"/v1/ann/raw/a?x=1;clerk=ann"}},
		{read("/v1/ann/moved", "to=/v1/ann/b?clerk=bob"), []string{"/v1/ann/moved?to=/v1/ann/b?clerk=bob", "/v1/ann/b?clerk=ann"}},
		{read("/v1/ann/moved", "to=/v1/bob/b"), []string{"/v1/ann/moved?to=/v1/bob/b"}},
		{read("/v1/ann/raw/moved", "to=/v1/ann/b"), []string{"/v1/ann/raw/moved?to=/v1/ann/b"}},
		// From here on, only another of the provider's operations has the subject in its path.
		{read("/v1/raw/a/b.txt", ""), []string{"/v1/raw/a/b.txt?clerk=ann"}},
		{read("/v1/version", ""), []string{"/v1/version?clerk=ann"}},
		{read("/v1/orders", "clerk=bob"), []string{"/v1/orders?clerk=ann"}},
		{read("/v1/users/ann/mail", ""), []string{"/v1/users/ann/mail"}},
		{read("/v1/users/bob/mail", ""), nil},
		{read("/v1/Users;x/bob", ""), nil},
		{read("/v1/users%2Fbob", ""), nil},
		{read("/v1/moved", "to=/v1/orders"), []string{"/v1/moved?to=/v1/orders&clerk=ann", "/v1/orders?clerk=ann"}},
		{get("basic", "/v1/other"), []string{"/v1/other"}},
	}
	var scripts []script.Script
	for _, test := range tests {
		scripts = append(scripts, requests(test.request))
	}
	server := serve(t, tracker)
	call := invokeEach(t, server, scripts)
	for i, test := range tests {
		before, operation := len(server.received()), abi.Operation{Method: "GET", Path: "/v1/{clerk}/raw/{path}"}
		if i >= 8 {
			operation.Path = "/v1/raw/{path}"
		}
		got := call(i, operation, nil)
		var seen []string
		for _, r := range server.received()[before:] {
			seen = append(seen, r.RequestURI)
			mac := hmac.New(sha256.New, []byte(token))
			fmt.Fprintf(mac, "%s\nGET\n%s\n%s\n%x\nann\nshop\ni1", r.Header.Get("X-Bulkhead-Timestamp"), r.URL.EscapedPath(), r.URL.RawQuery, sha256.Sum256(nil))
			equal(t, r.RequestURI, r.Header.Get("X-Bulkhead-Subject")+" "+r.Header.Get("X-Bulkhead-Signature"), fmt.Sprintf("ann v1=%x", mac.Sum(nil)))
		}
		if !slices.Equal(seen, test.seen) || len(got.Requests) != len(seen) {
			t.Errorf("%+v: the server saw %q, want %q; the call is %+v", test.request.Target, seen, test.seen, got)
		}
	}
}

func TestAGetThatWritesIsNotRepeatedAsARead(t *testing.T) {
	server := serve(t, tracker)
	head := get("api", "/v1/ring/1")
	head.Method = "HEAD"
	call := invokeEach(t, server, []script.Script{requests(get("api", "/v1/ring/1"), get("api", "/v1/ring/1"), get("api", "/v1/ring/a/b"), get("api", "/v1/RING/1/"), head)})
	call(0, abi.Operation{Method: "GET", Path: "/v1/ring/{id}", Writes: true}, nil)
	equal(t, "requests", len(server.received()), 1)
}

func TestToolsAreNormalizedAndReadAgainUnderNewRules(t *testing.T) {
	listed := abi.Toolset{Operations: []abi.Operation{{Name: "unmarked", Method: "POST"}, {Name: "marked", Method: "POST", ReadOnly: true}}}
	p := start(t, setup{config: serve(t, nil).config(), scripts: script.Set{"tools": {Reply: abi.Reply{OK: testenv.Must(abi.Marshal(listed))(t)}}}})
	toolset, evidence, err := p.ToolsWithEvidence(t.Context())
	testenv.Check(t, err)
	equal(t, "writes", fmt.Sprint(toolset.Operations[0].Writes, toolset.Operations[1].Writes), "true false")
	equal(t, "unchanged", p.ToolsUnchanged(t.Context(), evidence), true)
	equal(t, "unchanged by older evidence", p.ToolsUnchanged(t.Context(), testenv.Must(abi.Marshal(map[string]any{"reads": []any{}}))(t)), false)
}
