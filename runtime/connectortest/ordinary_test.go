package connectortest

import (
	"compress/gzip"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const vendorToken = "real-token-0123456789"

// startOrdinary runs testdata/ordinary against a server that fails the test if a placeholder or an unwanted request arrives.
func startOrdinary(t *testing.T) *Connection {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) { t.Errorf("%s %s arrived", r.Method, r.URL) })
	mux.HandleFunc("/api/echo/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(w, r.Method, " ", r.URL.Path, " ", string(body), " ", r.Header.Get("Authorization") == "Bearer "+vendorToken)
	})
	mux.HandleFunc("/api/keyed", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packed := gzip.NewWriter(w)
		defer packed.Close()
		fmt.Fprint(packed, r.UserAgent(), r.Header["X-Tag"], r.Header["Accept-Encoding"], r.URL.RawQuery == "q=1&key="+vendorToken)
	})
	mux.HandleFunc("/api/leak", func(w http.ResponseWriter, r *http.Request) {
		w.Header()["Link"] = []string{"<a>", "<b>"}
		fmt.Fprint(w, vendorToken)
	})
	mux.HandleFunc("/api/form", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.FormValue("note")) })
	mux.Handle("/api/moved", http.RedirectHandler("/api/echo/new", http.StatusTemporaryRedirect))
	mux.HandleFunc("/api/slow", func(w http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	mux.HandleFunc("/api/cut", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	var tries atomic.Int32
	mux.HandleFunc("/api/flaky", func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "try ", tries.Load())
	})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, _, basic := r.BasicAuth(); basic || strings.Contains(fmt.Sprint(r.URL, r.Header), "placeholder") {
			t.Errorf("a placeholder arrived: %s %v", r.URL, r.Header)
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	c := Build(t, "testdata/ordinary").Start(t, Settings{Config: map[string]any{"base": server.URL}, Secrets: map[string]string{"token": vendorToken}})
	c.WaitStatus(abi.Running)
	return c
}

func (c *Connection) try(text string) Result {
	return c.Send(abi.Outgoing{ConversationID: "c", Text: text})
}

func TestNetHTTPWorksInAHandler(t *testing.T) {
	c := startOrdinary(t)
	for _, test := range [][2]string{
		{"get /api/echo/a", "GET /api/echo/a  true"},
		{"post /api/echo/a", "POST /api/echo/a hello true"},
		{"own /api/echo/a", "POST /api/echo/a hello true"},
		{"clone /api/echo/a", "POST /api/echo/a hello true"},
		{"headers /api/keyed?key=placeholder&q=1", "vendor/1[a, b, c] [gzip] true"},
		{"response GET", "[redacted]|10|[<a>, <b>]|/api/leak"},
		{"response HEAD", "|21|[<a>, <b>]|/api/leak"},
		{"multipart /api/form", "piped"},
		{"goroutines /api/echo/", "GET /api/echo/0  true,GET /api/echo/1  true,GET /api/echo/2  true"},
		{"worker /api/echo/a", "GET /api/echo/a  true<nil>"},
		{"get /api/moved", "GET /api/echo/new  false"},
		{"post /api/moved", "307 Temporary Redirect (the host did not follow it"},
		{"deadline /api/slow", "true true true"},
		{"timeout /api/slow", "true"},
		{"retry key-1", "try 2"},
		{"code /other", abi.CodeDenied},
	} {
		if got := c.try(test[0]); got.Outcome != Sent || !strings.HasPrefix(got.MessageIDs[0], test[1]) {
			t.Errorf("%s: got %+v, want %q", test[0], got, test[1])
		}
	}
	if c.Saw(vendorToken) {
		t.Error("the connector saw the token")
	}
}

func TestAFailureOfNetHTTPSaysWhyAndIsClassified(t *testing.T) {
	c := startOrdinary(t)
	for _, test := range []struct {
		text    string
		outcome Outcome
		says    string
	}{
		{"post /other", Failed, `write in the manifest's endpoints.api: "paths": ["/api","/other"]`},
		{"flatten /other", Failed, "vendor: Post"},
		{"ignore /other", Retry, "something else"},
		{"post /api/cut", Unknown, "no response came"},
		{"retry", Unknown, "may have arrived, so it is not sent again"},
		{"cancelled /api/unwanted", Retry, "context canceled"},
		{"early", Failed, "only while a handler runs, and not in init"},
		// Go's network for WebAssembly is in the module's own memory, so these reach nothing.
		{"dial 127.0.0.1:1", Retry, "cannot open sockets or look up names itself; use net/http"},
		{"dial chat.invalid:1", Retry, "cannot open sockets or look up names itself; use net/http"},
	} {
		if got := c.try(test.text); got.Outcome != test.outcome || !strings.Contains(got.Reason, test.says) {
			t.Errorf("%s: %+v", test.text, got)
		}
	}
}

func TestAGoroutineCannotMakeRequestsInALaterCall(t *testing.T) {
	c := startOrdinary(t)
	c.try("leave /api/unwanted")
	if got := c.try("resume"); got.Outcome != Sent || !strings.Contains(got.MessageIDs[0], "started by a handler that has returned") {
		t.Errorf("got %+v", got)
	}
}

func TestTimeZonesLoad(t *testing.T) {
	if got := startOrdinary(t).try("zones Asia/Tokyo"); !slices.Equal(got.MessageIDs, []string{"14:00 CEST 21:00 JST"}) {
		t.Errorf("got %+v", got)
	}
}

// logged returns what a message adds to the log.
func (c *Connection) logged(text string) []LogEntry {
	before := len(c.LogEntries())
	c.try(text)
	return c.LogEntries()[before:]
}

func TestSlogsLevelsReachTheLog(t *testing.T) {
	c := startOrdinary(t)
	if got := c.LogEntries()[0]; got != (LogEntry{slog.LevelWarn, "level=WARN starting step=1"}) {
		t.Errorf("from init: %v", got)
	}
	want := []LogEntry{
		{slog.LevelDebug, "one"},
		{slog.LevelInfo, `two room="the lobby" n=2`},
		{slog.LevelWarn, "three a=1 g.h.b=x"},
		{slog.LevelError, "four\n  \ufffd[2Jerror: forged error=\"no room\""},
		{slog.LevelInfo, "five"},
	}
	if got := c.logged("levels"); len(got) != 6 || !slices.Equal(got[:5], want) || got[5].Level != slog.LevelWarn {
		t.Errorf("got %q", got)
	}
	// The connector joins the pieces, so only the log's own guard can find the token.
	if got := c.logged("say " + strings.Repeat("a", 1990) + vendorToken[:5] + "|" + vendorToken[5:]); len(got) != 1 || !strings.HasSuffix(got[0].Text, "a[redacted]") {
		t.Errorf("got %q", got)
	}
}

func TestACrashIsOneEntry(t *testing.T) {
	c, ownFrame := startOrdinary(t), regexp.MustCompile(`(?m)^  main\.init\.func\d+\(\)  \S+/ordinary/main\.go:\d+$`)
	for _, test := range [][2]string{
		{"panic no room", "panic: no room"},
		{"panic " + vendorToken[:5] + "|" + vendorToken[5:], "panic: [redacted]"},
		{"fatal", "fatal error: sync: unlock of unlocked mutex"},
	} {
		got := c.logged(test[0])
		if len(got) != 1 || got[0].Level != slog.LevelError || !strings.HasPrefix(got[0].Text, "send: the connector crashed") ||
			!strings.Contains(got[0].Text, "\n  "+test[1]+"\n") || !ownFrame.MatchString(got[0].Text) {
			t.Errorf("%s: %q", test[0], got)
		}
	}
}

// A poll brings a message on which the connector panics. It does not skip it, so every attempt brings it again.
func TestABadMessageDoesNotFillTheLog(t *testing.T) {
	var polls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { polls.Add(1) }))
	defer server.Close()
	c := Build(t, "testdata/ordinary").Start(t, Settings{Config: map[string]any{"base": server.URL, "poll": true}})
	testenv.Eventually(t, "three attempts have crashed three times each", func() bool { return polls.Load() > 3 })
	c.Stop()
	log := strings.Join(c.Log(), "\n")
	if strings.Count(log, "index out of range") != 1 || strings.Count(log, "handling a message") > 6 || strings.Count(log, "starting") != 1 {
		t.Error("something was logged too often, or not at all")
	}
}

func TestTheLogsLimitsApplyToSlogButNotToACrash(t *testing.T) {
	got := startOrdinary(t).logged("flood " + strings.Repeat("a", 4000))
	// 33 entries of 2,000 bytes pass 64 KiB.
	if len(got) != 35 || len(got[0].Text) > 2003 || !strings.Contains(got[33].Text, "was dropped") || !strings.Contains(got[34].Text, "panic: after the flood") {
		t.Errorf("got %d entries, and last %q", len(got), got[len(got)-1])
	}
}
