package driver

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func openStream(id string, format abi.StreamFormat) abi.Call {
	return op(abi.OpStreamOpen, abi.StreamOpen{ID: id, Request: get("api", "/v1/"+id), Format: format})
}

func closeStream(id string) abi.Call { return op(abi.OpStreamClose, abi.StreamClose{ID: id}) }

// streamEvents lists the first events of the streams, with the start of their data.
func streamEvents(p *probe, count int) string {
	var lines []string
	for _, e := range waitCalls[abi.StreamEvent](p, abi.OpStream, count)[:count] {
		line := fmt.Sprintf("%s %s %s %.40s", e.Event, e.Type, e.LastID, e.Data)
		if e.Error != nil {
			line += " " + e.Error.Code
		}
		lines = append(lines, strings.Join(strings.Fields(line), " "))
	}
	return strings.Join(lines, "; ")
}

// flush sends each piece as a chunk of its own.
func flush(w http.ResponseWriter, pieces ...string) {
	for _, piece := range pieces {
		_, _ = io.WriteString(w, piece)
		_ = http.NewResponseController(w).Flush()
	}
}

// feed serves a stream that sends what the test puts into the channel, and ends when the channel is closed.
func feed(t *testing.T, header http.Header) (*platform, chan<- string) {
	pieces := make(chan string, 16)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		for name, values := range header {
			w.Header()[name] = values
		}
		for piece, more := "", true; more; {
			flush(w, piece)
			select {
			case piece, more = <-pieces:
			case <-r.Context().Done():
				return
			}
		}
	}), pieces
}

func TestLinesOfAStreamArriveAsTheyCome(t *testing.T) {
	server, pieces := feed(t, http.Header{"X-Echo": {token}, "Set-Cookie": {"a=b"}})
	p := start(t, setup{config: server.config(), scripts: script.Set{
		"open 1":                 effects(openStream("s", abi.StreamLines)),
		"stream s message first": effects(running),
		"stream s message bad":   {Panic: true},
	}})
	opened := waitCalls[abi.StreamEvent](p, abi.OpStream, 1)[0].Response
	equal(t, "headers", fmt.Sprint(opened.Status, opened.Headers["x-echo"], opened.Headers["set-cookie"]), "200[redacted]")
	equal(t, "credential", server.received()[0].Header.Get("Authorization"), "Bearer "+token)
	report, _ := p.status.current()
	equal(t, "state before the guest reports one", report.State, abi.Starting)

	// The first half of the secret has arrived by the time that the guest has the line before it.
	pieces <- "first\nkey " + token[:9]
	p.waitFor(abi.Running)
	pieces <- token[9:] + "\nbad\n" + oversized + "\nlast"
	close(pieces)
	equal(t, "events", streamEvents(p, 10), "opened; message first; message key [redacted]; message bad; message bad; message bad; "+
		"skipped bad poisoned; skipped large too_large; message last; closed ended")
	equal(t, "error", p.waitFor(abi.Failing).Error, "the server ended the stream")
}

func TestServerSentEvents(t *testing.T) {
	server, pieces := feed(t, http.Header{"Content-Type": {"text/event-stream; charset=utf-8"}})
	request := get("api", "/v1")
	request.Headers = map[string]string{"last-event-id": "6"}
	p := start(t, setup{config: server.config(), scripts: script.Set{
		"open 1":               effects(op(abi.OpStreamOpen, abi.StreamOpen{ID: "s", Request: request, Format: abi.StreamEvents})),
		"stream s message bad": {Panic: true},
	}})
	pieces <- "data: a\r\r"
	equal(t, "an event that ends with CR", streamEvents(p, 2), "opened; message message 6 a")
	pieces <- "event: " + token + "\nid: " + token + "\ndata: key " + token[:9] + "\ndata: " + token[9:] + "\n\nid: 8\ndata: bad\n\n"
	equal(t, "events", streamEvents(p, 7), "opened; message message 6 a; message [redacted] [redacted] key [redacted]; "+
		strings.Repeat("message message 8 bad; ", 3)+"skipped message 8 bad poisoned")
	header := server.received()[0].Header
	equal(t, "request", header.Get("Accept")+" "+header.Get("Last-Event-ID"), "text/event-stream 6")
}

func TestAGzipStreamIsUnpackedAsItComes(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		packer := gzip.NewWriter(w)
		fmt.Fprintln(packer, "key", token)
		equal(t, "flush", packer.Flush(), nil)
		flush(w, "")
		<-r.Context().Done()
	})
	p := start(t, setup{config: server.config(), scripts: script.Set{"open 1": effects(openStream("s", abi.StreamLines))}})
	equal(t, "events", streamEvents(p, 2), "opened; message key [redacted]")
}

func TestHowAStreamCloses(t *testing.T) {
	const chunks = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
	lines := abi.StreamOpen{Format: abi.StreamLines}
	for name, c := range map[string]struct {
		open abi.StreamOpen
		// response is sent as it is. If it ends with "…", the server then stays silent.
		response     string
		events, says string
	}{
		"a refusal":        {lines, "HTTP/1.1 429 No\r\nRetry-After: 3600\r\n\r\nnot " + token, "closed unreachable", "HTTP 429"},
		"a bad credential": {lines, "HTTP/1.1 401 No\r\n\r\n", "closed unauthorized", "HTTP 401"},
		"a lost link":      {lines, chunks + "b\r\na\n" + token[:9] + "\r\n", "opened; message a; closed unreachable", "broke off"},
		"no marked end":    {lines, "HTTP/1.1 200 OK\r\n\r\na\n" + token[:20], "opened; message a; closed ended", "ended"},
		"another encoding": {lines, "HTTP/1.1 200 OK\r\nContent-Encoding: br\r\n\r\na\n", "closed invalid", "content encoding"},
		"events as lines":  {lines, "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: a\n\n", "closed invalid", `the format "events"`},
		"lines as events":  {abi.StreamOpen{Format: abi.StreamEvents}, chunks, "closed invalid", "not text/event-stream"},
		"no response":      {abi.StreamOpen{Format: abi.StreamLines, IdleMS: 50}, "…", "", "silent for 50ms"},
		"a silent body":    {abi.StreamOpen{Format: abi.StreamLines, IdleMS: 300}, chunks + "…", "", "silent for 300ms"},
		"another path":     {abi.StreamOpen{Format: abi.StreamLines, Request: get("api", "/v2")}, "", "closed denied", "/v2"},
		"a saved body":     {abi.StreamOpen{Format: abi.StreamLines, Request: abi.Request{Target: abi.Target{Endpoint: "api"}, Save: true}}, "", "closed denied", "saved"},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, func(w http.ResponseWriter, _ *http.Request) {
				conn, _, _ := http.NewResponseController(w).Hijack()
				defer conn.Close()
				text, silent := strings.CutSuffix(c.response, "…")
				if _, _ = io.WriteString(conn, text); silent {
					_, _ = io.Copy(io.Discard, conn)
				}
			})
			if c.open.Request.Endpoint == "" {
				c.open.Request = get("api", "/v1")
			}
			p := start(t, setup{config: server.config(), scripts: script.Set{"open 1": effects(op(abi.OpStreamOpen, c.open))}})
			report := p.waitFor(abi.Failing)
			if !strings.Contains(report.Error, c.says) {
				t.Errorf("the status says %q, and not %q", report.Error, c.says)
			}
			if c.events != "" {
				equal(t, "events", streamEvents(p, strings.Count(c.events, ";")+1), c.events)
			}
			if name == "a refusal" {
				response := waitCalls[abi.StreamEvent](p, abi.OpStream, 1)[0].Response
				equal(t, "response", fmt.Sprintf("%d %s", response.Status, response.Body), "429 not [redacted]")
				equal(t, "the backoff follows Retry-After", time.Until(report.RetryAt) > 30*time.Minute, true)
			}
		})
	}
}

func TestAGuestThatDealsWithAStreamsEndKeepsItsAttempt(t *testing.T) {
	left := make(chan string, 8)
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/unwanted" {
			flush(w, "enough\nmore\n")
			<-r.Context().Done()
			left <- r.URL.Path
		}
	})
	p := start(t, setup{config: server.config(), scripts: script.Set{
		"open 1":                         effects(openStream("again", abi.StreamLines), openStream("once", abi.StreamLines), openStream("unwanted", abi.StreamLines)),
		"stream again closed":            effects(openStream("again", abi.StreamLines)),
		"stream once closed":             effects(closeStream("once"), closeStream("unknown")),
		"stream unwanted message enough": effects(closeStream("unwanted")),
	}})
	equal(t, "the request that the host dropped", <-left, "/v1/unwanted")
	events := map[string]string{}
	testenv.Eventually(t, "a stream has opened again", func() bool {
		clear(events)
		for _, e := range waitCalls[abi.StreamEvent](p, abi.OpStream, 1) {
			events[e.ID] += string(e.Event) + " "
		}
		return strings.HasPrefix(events["again"], "opened closed opened closed ") && events["once"] == "opened closed "
	})
	equal(t, "the closed stream", events["unwanted"], "opened message ")
	equal(t, "attempts", len(waitCalls[abi.Open](p, abi.OpOpen, 1)), 1)
}

func TestStreamsEndWithTheirAttempt(t *testing.T) {
	arrived, left := make(chan struct{}), make(chan struct{})
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/v1/long" {
			close(arrived)
			<-r.Context().Done()
			close(left)
		}
		<-arrived
	})
	start(t, setup{config: server.config(), scripts: script.Set{
		"open 1": effects(openStream("long", abi.StreamLines), openStream("short", abi.StreamLines)),
	}}).waitFor(abi.Failing)
	<-left
}

func TestAStreamWaitsForTheCommit(t *testing.T) {
	server, pieces := feed(t, nil)
	var refusals atomic.Int32
	var self atomic.Pointer[probe]
	// The outage lasts longer than the stream may be idle.
	commit := func() error {
		if refusals.Add(1) > 5 {
			return nil
		}
		equal(t, "events during the outage", len(waitCalls[abi.StreamEvent](self.Load(), abi.OpStream, 2)), 2)
		return errors.New("the database is down")
	}
	p := start(t, setup{config: server.config(), commit: commit, scripts: script.Set{
		"open 1":             effects(op(abi.OpStreamOpen, abi.StreamOpen{ID: "s", Request: get("api", "/v1"), Format: abi.StreamLines, IdleMS: 3000})),
		"stream s message a": effects(emit("a")),
	}})
	self.Store(p)
	pieces <- "a\n"
	testenv.Eventually(t, "a commit is refused", func() bool { return refusals.Load() > 0 })
	pieces <- "b\n"
	equal(t, "events", streamEvents(p, 3), "opened; message a; message b")
	equal(t, "epoch", snapshot(p, &p.commits)[0].Epoch, 7)
}

func TestTheLimitsOfStreams(t *testing.T) {
	var many []abi.Call
	for i := range maxStreams + 1 {
		many = append(many, openStream(fmt.Sprint(i), abi.StreamLines))
	}
	for says, list := range map[string][]abi.Call{
		"more than 8 streams": many,
		"format must be":      {openStream("s", "ndjson")},
		"longer than 512":     {openStream(strings.Repeat("s", abi.MaxID+1), abi.StreamLines)},
	} {
		server := serve(t, nil)
		p := start(t, setup{config: server.config(), scripts: script.Set{"open": effects(append(list, emit("a"))...)}})
		if report := p.waitFor(abi.Failing); !strings.Contains(report.Error, says) {
			t.Errorf("the status says %q, and not %q", report.Error, says)
		}
		equal(t, "requests and commits", len(server.received())+len(snapshot(p, &p.commits)), 0)
	}
}

func TestCapturesApplyToAStream(t *testing.T) {
	captures := []abi.Capture{{Endpoint: "api", Request: "/v1/s", JSON: "/a/t"}}
	t.Run("lines", func(t *testing.T) {
		server, pieces := feed(t, nil)
		byURL := abi.StreamOpen{Request: abi.Request{URL: server.URL + "/v1/s"}, Format: abi.StreamLines}
		config := map[string]any{"http": server.URL}
		p := start(t, setup{config: config, captures: captures, scripts: script.Set{"open 1": effects(op(abi.OpStreamOpen, byURL))}})
		// In a document of several lines, the pointer would not match.
		pieces <- `{"a":{"t":"` + core + `"}}` + "\n\n" + `{"a":` + "\n" + `{"t":"` + core + `"}` + "\n}\n"
		equal(t, "events", streamEvents(p, 4), `opened; message {"a":{"t":"[redacted]"}}; message; closed denied`)
	})
	t.Run("events", func(t *testing.T) {
		server, pieces := feed(t, http.Header{"Content-Type": {eventStreamType}})
		p := start(t, setup{config: server.config(), captures: captures, scripts: script.Set{"open 1": effects(openStream("s", abi.StreamEvents))}})
		pieces <- `data: {"a":` + "\n" + `data: {"t":"` + core + `"}}` + "\n\ndata: t=" + core + "\n\n"
		equal(t, "events", streamEvents(p, 3), `opened; message message {"a": {"t":"[redacted]"}}; message message`)
	})
}

// On a busy machine time can run out before the response begins, so both requests are repeated until one gets that far.
func TestAnEndlessResponseNamesStreamsAsTheRemedy(t *testing.T) {
	server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		flush(w, "{}\n")
		<-r.Context().Done()
	})
	t.Run("fetch", func(t *testing.T) {
		fetch := effects(op(abi.OpFetch, abi.Fetch{Request: get("api", "/v1"), TimeoutMS: 200}))
		p := start(t, setup{config: server.config(), scripts: script.Set{"open": fetch, "fetched": fetch}})
		testenv.Eventually(t, "the guest is told", func() bool {
			all := waitCalls[abi.Fetched](p, abi.OpFetched, 1)
			return strings.Contains(all[len(all)-1].Error.Message, "opened as a stream")
		})
		equal(t, "the log has it", bytes.Count(snapshot(p, &p.shown), []byte("opened as a stream")) > 1, true)
	})
	t.Run("http", func(t *testing.T) {
		engine := testenv.Must(sandbox.NewEngine(sandbox.Config{CacheDir: t.TempDir()}))(t)
		t.Cleanup(engine.Close)
		module := testenv.Must(engine.Load(t.Context(), wasmtest.Relaying(), sandbox.Limits{Call: 200 * time.Millisecond}))(t)
		p := start(t, setup{config: server.config(), module: module, limits: abi.Limits{CallMS: 200}})
		testenv.Eventually(t, "the call's error says so", func() bool {
			_, err := (&call{driver: p.Driver, op: abi.OpHTTP}).run(t.Context(), get("api", "/v1"))
			return isCrash(err) && strings.Contains(err.Error(), "longer than its limit") && strings.Contains(err.Error(), "opened as a stream")
		})
	})
}
