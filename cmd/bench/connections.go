package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const stillRunning = `leases JOIN replicas ON replicas.id = holder WHERE state = 'running' AND reported_epoch = epoch`

// populate saves polling connections, and returns the seconds from a restart until all of them run.
func (s *site) populate(t *telegram, count int) float64 {
	s.connect("bot-0", t.bot(0, true)) // which builds and compiles the connector
	for i := 1; i < count; i++ {
		s.save(fmt.Sprint("bot-", i), t.bot(i, false))
	}
	s.stop()
	must(s.sql().ExecContext(ctx, `UPDATE connections SET enabled = true`))
	total, began := s.count("connections"), time.Now()
	log.Println("starting", count, "connections")
	s.start()
	await("every connection runs", func() bool { return t.begun.Load() >= int64(count) && s.count(stillRunning) == total })
	return time.Since(began).Seconds()
}

func (l *lab) connections() []row {
	count := *fleet
	t, fewT := newTelegram(), newTelegram()
	defer t.Close()
	defer fewT.Close()
	many := l.newSite()
	defer many.stop()
	start := many.populate(t, count)
	peak, pid := t.peakSignIns(), many.process.Process.Pid

	// One round of polls, which end after 30 s.
	var memory sample
	polling := cpuPercent(pid, func() {
		for range 5 {
			pause(6 * time.Second)
			memory = append(memory, residentKiB(pid)/float64(count))
		}
	})
	idle := idleCPU(t, pid, count)

	few := l.newSite()
	defer few.stop()
	few.populate(fewT, count/10)
	saves := interleave(7, many.saving(t, count), few.saving(fewT, count/10))
	return []row{
		{name: fmt.Sprint("Host memory per idle long-polling connection, at ", count), unit: "KiB", ours: memory, goal: atMost, target: 200},
		{
			name: fmt.Sprint("Saving one connection among ", count), unit: "µs", ours: saves[0],
			against: fmt.Sprint("among ", count/10), theirs: saves[1], goal: atMost, target: 2,
		},
		{name: fmt.Sprintf("From a start until %d connections run", count), unit: "s", ours: sample{start}, goal: atMost, target: 60},
		{name: "Their CPU while no poll ends", unit: "% of a core", ours: sample{idle}, goal: atMost, target: 10},
		{name: "CPU of those connections with their polls", unit: "% of a core", ours: sample{polling}},
		{name: "Most sign-ins during that start", unit: "a second", ours: sample{float64(peak)}},
	}
}

// idleCPU has all polls begin anew, and measures before any of them times out.
// The period takes in the host's own look at the database.
func idleCPU(t *telegram, pid, count int) float64 {
	t.holding.Store(true)
	before := t.begun.Load()
	t.flush()
	await("every connection polls again", func() bool { return t.begun.Load()-before >= int64(count) && t.waiting.Load() == int64(count) })
	percent := cpuPercent(pid, func() { pause(15 * time.Second) })

	t.holding.Store(false)
	before = t.begun.Load()
	t.flush()
	await("every connection polls again", func() bool { return t.begun.Load()-before >= int64(count) })
	return percent
}

// saving gives a connection a new token, which restarts it, and waits until it runs.
func (s *site) saving(t *telegram, count int) func() float64 {
	saves := 0
	return timed(500*time.Millisecond, func() {
		saves++
		status := s.save(fmt.Sprint("bot-", saves%count), t.bot(count+saves, true))
		expect(status == "running", "a saved connection is %q", status)
	})
}

// soak has connections poll and receive, beside 50 webhooks a second. The first
// fifth of the time is for warming up; the last must be within 10% of the second.
func (l *lab) soak(duration time.Duration) {
	const fifths, samplesEach = 5, 12
	t := newTelegram()
	defer t.Close()
	t.chatty.Store(true)
	s := l.newSite()
	defer s.stop()
	s.connectWebhook("")
	log.Printf("all ran after %.1f s", s.populate(t, *fleet))

	var memory sample
	for tick := time.Tick(20 * time.Millisecond); len(memory) < fifths*samplesEach; {
		for began := time.Now(); time.Since(began) < duration/(fifths*samplesEach); <-tick {
			check(ctx.Err())
			check(s.hook())
		}
		memory = append(memory, residentKiB(s.process.Process.Pid)/1024)
		log.Printf("%.0f MiB", memory[len(memory)-1])
	}
	parts := slices.Collect(slices.Chunk(memory, samplesEach))
	for i, part := range parts {
		fmt.Printf("fifth %d: %s\n", i+1, part.format("MiB"))
	}
	fmt.Printf("%d polls, %d messages stored, %d connections running\n\n", t.begun.Load(), s.count("inbox"), s.count(stillRunning))
	fmt.Print(table([]row{{
		name: "Memory at the end of the soak", unit: "MiB", ours: parts[fifths-1], against: "second fifth", theirs: parts[1], goal: atMost, target: 1.1,
	}}))
}

// telegram is as much of the Bot API as a polling connection needs, for any number of bots.
type telegram struct {
	*httptest.Server
	// waiting counts the long polls that are open, and begun all that there have been.
	waiting, begun atomic.Int64
	// chatty has every tenth long poll end with a message, and holding has none end by itself.
	chatty, holding atomic.Bool

	mu sync.Mutex
	// flushed is closed to end the polls that are open.
	flushed chan struct{}
	// signIns counts getMe by the second.
	signIns map[int64]int
}

func newTelegram() *telegram {
	t := &telegram{flushed: make(chan struct{}), signIns: map[int64]int{}}
	t.Server = httptest.NewServer(t)
	return t
}

func (t *telegram) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var poll struct{ Timeout time.Duration }
	_ = json.NewDecoder(r.Body).Decode(&poll) // other methods have no timeout
	result := "true"
	switch path.Base(r.URL.Path) {
	case "getMe":
		t.mu.Lock()
		t.signIns[time.Now().Unix()]++
		t.mu.Unlock()
		result = `{"id":42,"is_bot":true,"first_name":"Bench","username":"bench_bot"}`
	case "getUpdates":
		if result = "[]"; poll.Timeout > 0 {
			result = t.wait(r, poll.Timeout*time.Second)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"ok":true,"result":%s}`, result)
}

func (t *telegram) wait(r *http.Request, timeout time.Duration) (updates string) {
	t.mu.Lock()
	flushed := t.flushed
	t.mu.Unlock()
	if t.holding.Load() {
		timeout = time.Hour
	}
	n := t.begun.Add(1)
	t.waiting.Add(1)
	defer t.waiting.Add(-1)
	select {
	case <-time.After(timeout):
	case <-flushed:
	case <-r.Context().Done():
	}
	if !t.chatty.Load() || n%10 != 0 {
		return "[]"
	}
	return fmt.Sprintf(`[{"update_id":%d,"message":{"message_id":%[1]d,"date":1760000000,"from":{"id":7,"first_name":"Ada"},`+
		`"chat":{"id":7,"type":"private"},"text":%q}}]`, n, hookText)
}

// flush ends every open poll at once.
func (t *telegram) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.flushed)
	t.flushed = make(chan struct{})
}

func (t *telegram) peakSignIns() (peak int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.signIns {
		peak = max(peak, count)
	}
	return peak
}

// bot returns the edit that saves a connection to this server.
func (t *telegram) bot(secret int, enabled bool) object {
	return object{
		"plugin": "telegram", "enabled": enabled, "allow_private": []string{t.Listener.Addr().String()},
		"config":  object{"api_base": t.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": fmt.Sprintf("%d:%s", 100_000+secret, token[:35])},
	}
}
