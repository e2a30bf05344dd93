package diagnostics

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(conntest.Main(m)) }

var (
	admin     = access.Operator("ada", access.Admin)
	editor    = access.Operator("ed", access.Editor)
	chat      = &abi.Manifest{ID: "chat", Version: "1"}
	firstPage = page.Request{Limit: page.MaxLimit}
)

// setup returns a service that is not running, so that a test decides when it flushes, and the recorder of the connection "bot".
func setup(t *testing.T) (*conntest.Stores, *Service, *Recorder) {
	stores := conntest.Open(t, `{"abi": 1, "id": "chat", "version": "1", "channel": {}}`)
	s := New(Config{DB: stores.DB, Vault: stores.Vault, Catalog: stores.Catalog, Log: stores.Log, Replica: "here"})
	return stores, s, s.Recorder(stores.Save(t, "bot", `{"plugin": "chat", "config": {"allowed_user_ids": ["*"]}}`).Key, chat, "digest")
}

func crash(op abi.Op, text string) driver.Crash {
	args := testenv.Fixture(abi.Marshal(map[string]string{"text": text}))
	return driver.Crash{Op: op, Cause: "it trapped", Envelope: testenv.Fixture(abi.Marshal(abi.Call{Op: op, Args: args}))}
}

func TestATraceEndsByItselfAndCoversOneConnection(t *testing.T) {
	t.Parallel()
	stores, s, bot := setup(t)
	other := s.Recorder(stores.Save(t, "other", `{"plugin": "chat"}`).Key, chat, "digest")
	testenv.Must(s.StartTrace(t.Context(), admin, "bot", TraceRequest{}))(t)
	conntest.Equal(t, "who is traced", []bool{bot.Tracing(), other.Tracing()}, []bool{true, false})

	// Once it has been read, the end needs no database.
	stores.DB.MustExec(`UPDATE connection_traces SET ends_at = now() + interval '1 second'`)
	s.refreshTraces(t.Context())
	testenv.Eventually(t, "the trace ends", func() bool { return !bot.Tracing() })
	conntest.Equal(t, "its state", testenv.Must(s.ReadTrace(t.Context(), admin, "bot", firstPage))(t).TraceState, TraceState{})
}

func TestAnotherReplicaFollowsATrace(t *testing.T) {
	t.Parallel()
	_, s, bot := setup(t)
	replica := New(s.config)
	conntest.Start(t, replica.Run)
	there := replica.Recorder(bot.key, chat, "digest")
	testenv.Must(s.StartTrace(t.Context(), admin, "bot", TraceRequest{}))(t)
	testenv.Eventually(t, "it traces", there.Tracing)
	testenv.Check(t, s.StopTrace(t.Context(), admin, "bot"))
	testenv.Eventually(t, "it stops", func() bool { return !there.Tracing() })
}

func TestABusyTraceKeepsItsFailuresAndCountsWhatItLeavesOut(t *testing.T) {
	t.Parallel()
	stores, s, bot := setup(t)
	bot.Trace(driver.TraceLine{Text: "the first failure", Failed: true})
	for range maxKeptLines/maxWaitingLines + 1 {
		for range maxWaitingLines + 7 {
			bot.Trace(driver.TraceLine{Text: "ok"})
		}
		bot.Trace(driver.TraceLine{Text: "a late one", Failed: true})
		s.flush(t.Context())
	}
	var counts []int
	testenv.Check(t, stores.DB.Select(&counts, `SELECT count(*) FROM trace_lines GROUP BY failed ORDER BY failed`))
	conntest.Equal(t, "other lines and failures", counts, []int{maxKeptLines, maxKeptLines/maxWaitingLines + 2})
	newest := testenv.Must(s.ReadTrace(t.Context(), admin, "bot", firstPage))(t).Lines[0]
	conntest.Equal(t, "the newest line", newest.Text, "left out: 7 more calls and requests, which came faster than the trace is stored")
}

func TestOnlyAReaderOfMessagesSeesOrFindsAPath(t *testing.T) {
	t.Parallel()
	_, s, bot := setup(t)
	bot.Trace(driver.TraceLine{Text: "request GET api", Path: "/users/ada"})
	s.flush(t.Context())
	watcher := editor
	watcher.Permissions = []access.Permission{access.ConnectionsRead}
	paths := func(by access.Caller, search string) (all []string) {
		for _, line := range testenv.Must(s.ReadTrace(t.Context(), by, "bot", page.Request{Limit: 5, Search: search}))(t).Lines {
			all = append(all, "path "+line.Path)
		}
		return all
	}
	conntest.Equal(t, "an editor's search", paths(editor, "ada"), []string{"path /users/ada"})
	conntest.Equal(t, "a watcher's list", paths(watcher, ""), []string{"path "})
	conntest.Equal(t, "a watcher's search", paths(watcher, "ada"), nil)
}

func TestTheLastCrashesAreKept(t *testing.T) {
	t.Parallel()
	_, s, bot := setup(t)
	for i := range 3 * maxCrashes {
		bot.Crashed(crash(abi.OpWebhook, fmt.Sprint(i)))
		if i%7 == 6 {
			s.flush(t.Context())
		}
	}
	for range 2 {
		bot.Crashed(crash(abi.OpWebhook, "12"))
	}
	bot.Crashed(crash(abi.OpStream, strings.Repeat("x", maxInputSize)))
	s.flush(t.Context())

	var got []string
	for _, c := range testenv.Must(s.Crashes(t.Context(), editor, "bot"))(t).Crashes {
		input, err := s.Input(t.Context(), editor, "bot", c.ID)
		got = append(got, fmt.Sprintf("%s %v×%d %t %t %s", c.Op, input.Args["text"], c.Times, c.Kept, c.Unscreened, fault.Code(err)))
	}
	conntest.Equal(t, "the crashes", got, []string{
		"stream <nil>×1 false false not_found", "webhook 12×3 true false ", "webhook 14×1 true false ", "webhook 13×1 true false ", "webhook 11×1 true false ",
	})
}

func TestAToolCallsInputNeedsThePermissionToReadResults(t *testing.T) {
	t.Parallel()
	_, s, bot := setup(t)
	bot.Crashed(crash(abi.OpInvoke, "a refund"))
	s.flush(t.Context())
	listed := testenv.Must(s.Crashes(t.Context(), editor, "bot"))(t).Crashes[0]
	conntest.Equal(t, "what an editor needs", listed.Needs, "results:read")
	_, err := s.Input(t.Context(), editor, "bot", listed.ID)
	conntest.WantFault(t, "an editor's read", err, "forbidden")
	conntest.Equal(t, "an admin's read", testenv.Must(s.Input(t.Context(), admin, "bot", listed.ID))(t).Args["text"], "a refund")
}

func TestNothingReachesAConnectionOutsideTheCallersScope(t *testing.T) {
	t.Parallel()
	stores, s, bot := setup(t)
	bot.Crashed(crash(abi.OpWebhook, "private"))
	s.flush(t.Context())
	ctx, id := t.Context(), testenv.Must(s.Crashes(t.Context(), admin, "bot"))(t).Crashes[0].ID
	stores.Save(t, "mine", `{"plugin": "chat"}`)
	outsider := admin
	outsider.Scope = access.Scope{Connections: []string{"mine"}}
	failure := func(_ any, err error) error { return err }
	for _, by := range []access.Caller{outsider, admin} {
		for i, err := range []error{
			failure(s.StartTrace(ctx, by, "bot", TraceRequest{})), failure(s.ReadTrace(ctx, by, "bot", firstPage)), s.StopTrace(ctx, by, "bot"),
			failure(s.Crashes(ctx, by, "bot")), failure(s.Input(ctx, by, "bot", id)), failure(s.Envelope(ctx, by, "bot", id)), s.DeleteCrash(ctx, by, "bot", id),
		} {
			if inScope := by.Scope.Connections.Require("bot") == nil; inScope != (err == nil) || !inScope && fault.Code(err) == "" {
				t.Errorf("operation %d, in scope %t: %v", i, inScope, err)
			}
		}
	}
}

func TestFiguresHaveBoundedLabels(t *testing.T) {
	s := New(Config{})
	for i := range maxConnectors + 3 {
		r := s.Recorder(1, &abi.Manifest{ID: fmt.Sprint("c", i)}, "")
		r.Called(abi.OpSend, 3*time.Millisecond)
		r.Called(abi.OpSend, time.Minute)
		r.Called("unknown", time.Minute)
	}
	all := s.Figures()
	conntest.Equal(t, "series", len(all), (maxConnectors+1)*len(countedOps))
	var rest string
	for _, f := range all {
		if f.Connector == otherConnectors && f.Op == abi.OpSend {
			rest = fmt.Sprint(f.Calls, f.Time, f.AtMost[0.001], f.AtMost[0.005], f.AtMost[10])
		}
	}
	conntest.Equal(t, "the figures of the rest", rest, "6 3m0.009s 0 3 3")
}

// BenchmarkRecorder measures what diagnostics add to a call that is not traced.
func BenchmarkRecorder(b *testing.B) {
	r := New(Config{}).Recorder(1, chat, "")
	for b.Loop() {
		if !r.Tracing() {
			r.Called(abi.OpWebhook, time.Millisecond)
		}
	}
}

func TestCredentialsThatTheHostDoesNotKnowAreMasked(t *testing.T) {
	t.Parallel()
	_, s, bot := setup(t)
	headers := map[string]string{"x-forwarded-access-token": "a", "cf-access-jwt-assertion": "b", "x-auth-key": "c", "x-author": "ada"}
	for op, args := range map[abi.Op]any{
		abi.OpWebhook: abi.WebhookRequest{Query: "page=2&access_token=d&Api_Key=e&q=token", Headers: headers},
		abi.OpFetched: abi.Fetched{Response: &abi.Response{Headers: headers}},
	} {
		bot.Crashed(driver.Crash{Op: op, Envelope: testenv.Must(abi.Marshal(abi.Call{Op: op, Args: testenv.Must(abi.Marshal(args))(t)}))(t)})
	}
	s.flush(t.Context())
	shown := map[string]map[string]any{}
	for _, c := range testenv.Must(s.Crashes(t.Context(), editor, "bot"))(t).Crashes {
		shown[c.Op] = testenv.Must(s.Input(t.Context(), editor, "bot", c.ID))(t).Args
	}
	const want = "map[cf-access-jwt-assertion:[redacted] x-auth-key:[redacted] x-author:ada x-forwarded-access-token:[redacted]]"
	conntest.Equal(t, "a webhook's headers", fmt.Sprint(shown["webhook"]["headers"]), want)
	conntest.Equal(t, "its query", shown["webhook"]["query"], "page=2&access_token=[redacted]&Api_Key=[redacted]&q=token")
	conntest.Equal(t, "a response", fmt.Sprint(shown["fetched"]["response"]), "map[headers:"+want+"]")
}

func TestWhatCouldNotBeStoredInTimeIsStoredLater(t *testing.T) {
	t.Parallel()
	_, s, bot := setup(t)
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	for i := range maxCrashes + 1 {
		bot.Trace(driver.TraceLine{Text: fmt.Sprint(i)})
		bot.Crashed(crash(abi.OpWebhook, fmt.Sprint(i)))
		if s.storeLines(expired) == nil || s.storeCrashes(expired) == nil {
			t.Fatal("a write succeeded after its deadline")
		}
	}
	conntest.Start(t, s.Run)
	testenv.Eventually(t, "every line and the last crashes are stored", func() bool {
		return len(testenv.Must(s.ReadTrace(t.Context(), admin, "bot", firstPage))(t).Lines) == maxCrashes+1 &&
			len(testenv.Must(s.Crashes(t.Context(), admin, "bot"))(t).Crashes) == maxCrashes
	})
}
