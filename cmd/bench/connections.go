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
func (s *hostProcess) populate(t *telegram, count int) float64 {
	s.connect("bot-0", t.bot(0, true)) // This builds and compiles the connector, outside the timed start.
	for i := 1; i < count; i++ {
		s.save(fmt.Sprint("bot-", i), t.bot(i, false))
	}
	s.stop()
	must(s.sql().ExecContext(ctx, `UPDATE connections SET enabled = true`))
	total, began := s.count("connections"), time.Now()
	log.Println("starting", count, "connections")
	s.start()
	await("every connection runs", func() bool { return t.started.Load() >= int64(count) && s.count(stillRunning) == total })
	return time.Since(began).Seconds()
}

func (b *suite) connections() []row {
	count := size.connections
	t, fewT := newTelegram(), newTelegram()
	defer t.Close()
	defer fewT.Close()
	many := b.startHost()
	defer many.stop()
	start := many.populate(t, count)
	peak, pid := t.peakSignIns(), many.process.Process.Pid

	// Every poll ends once during this measurement.
	var memory sample
	polling := cpuPercent(pid, func() {
		for range 5 {
			pause(size.pollPeriod / 5)
			memory = append(memory, residentKiB(pid)/float64(count))
		}
	})
	idle := idleCPU(t, pid, count)

	few := b.startHost()
	defer few.stop()
	few.populate(fewT, count/10)
	saves := interleave(size.queryRounds, many.saveTime(t, count), few.saveTime(fewT, count/10))
	return []row{
		{name: fmt.Sprint("Host memory per idle long-polling connection, at ", count), unit: "KiB", ours: memory, goal: atMost, target: 200},
		{
			name: fmt.Sprint("Saving one connection among ", count), unit: "µs", ours: saves[0],
			against: fmt.Sprint("among ", count/10), theirs: saves[1], goal: atMost, target: 2,
		},
		{name: fmt.Sprintf("From a start until %d connections run", count), unit: "s", ours: sample{start}, goal: atMost, target: 60},
		{name: "CPU of those connections while no poll ends", unit: "% of a core", ours: sample{idle}, goal: atMost, target: 10},
		{name: "CPU of those connections with their polls", unit: "% of a core", ours: sample{polling}},
		{name: "Most sign-ins during that start", unit: "a second", ours: sample{float64(peak)}},
	}
}

// idleCPU restarts every poll, and measures while none ends. At full size the
// period includes one of the host's own polls of the database.
func idleCPU(t *telegram, pid, count int) float64 {
	t.holdPolls.Store(true)
	before := t.started.Load()
	t.endAllPolls()
	await("every connection polls again", func() bool { return t.started.Load()-before >= int64(count) && t.open.Load() == int64(count) })
	percent := cpuPercent(pid, func() { pause(size.pollPeriod / 2) })

	t.holdPolls.Store(false)
	before = t.started.Load()
	t.endAllPolls()
	await("every connection polls again", func() bool { return t.started.Load()-before >= int64(count) })
	return percent
}

// saveTime times saves of a new token. Each restarts a connection, and returns when that runs again.
func (s *hostProcess) saveTime(t *telegram, count int) func() float64 {
	saves := 0
	return timed(size.queryPeriod, func() {
		saves++
		status := s.save(fmt.Sprint("bot-", saves%count), t.bot(count+saves, true))
		expect(status == "running", "a saved connection is %q", status)
	})
}

// soak watches memory while connections poll and receive, and 50 webhooks a second arrive. The first
// fifth of the time is a warm-up. Memory in the last fifth must be within 10% of that in the second.
func (b *suite) soak(duration time.Duration) []row {
	const fifths, samplesEach = 5, 12
	t := newTelegram()
	defer t.Close()
	t.sendMessages.Store(true)
	s := b.startHost()
	defer s.stop()
	s.connectWebhook("")
	log.Printf("all ran after %.1f s", s.populate(t, size.connections))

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
	fmt.Printf("%d polls, %d messages stored, %d connections running\n\n", t.started.Load(), s.count("inbox"), s.count(stillRunning))
	return []row{{
		name: "Memory at the end of the soak", unit: "MiB", ours: parts[fifths-1], against: "second fifth", theirs: parts[1], goal: atMost, target: 1.1,
	}}
}

// telegram is a mock of the Bot API for any number of polling bots.
type telegram struct {
	*httptest.Server
	// open counts the long polls in progress, and started all of them so far.
	open, started atomic.Int64
	// sendMessages makes every tenth long poll return a message. holdPolls stops polls from timing out.
	sendMessages, holdPolls atomic.Bool

	mu sync.Mutex
	// endPolls is closed to end the polls that are open.
	endPolls chan struct{}
	// signIns counts the getMe calls in each second.
	signIns map[int64]int
}

func newTelegram() *telegram {
	t := &telegram{endPolls: make(chan struct{}), signIns: map[int64]int{}}
	t.Server = httptest.NewServer(t)
	return t
}

func (t *telegram) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var poll struct{ Timeout time.Duration }
	_ = json.NewDecoder(r.Body).Decode(&poll) // Only getUpdates has a timeout.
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
	endPolls := t.endPolls
	t.mu.Unlock()
	if t.holdPolls.Load() {
		timeout = time.Hour
	}
	n := t.started.Add(1)
	t.open.Add(1)
	defer t.open.Add(-1)
	select {
	case <-time.After(timeout):
	case <-endPolls:
	case <-r.Context().Done():
	}
	if !t.sendMessages.Load() || n%10 != 0 {
		return "[]"
	}
	return fmt.Sprintf(`[{"update_id":%d,"message":{"message_id":%[1]d,"date":1760000000,"from":{"id":7,"first_name":"Ada"},`+
		`"chat":{"id":7,"type":"private"},"text":%q}}]`, n, hookText)
}

func (t *telegram) endAllPolls() {
	t.mu.Lock()
	defer t.mu.Unlock()
	close(t.endPolls)
	t.endPolls = make(chan struct{})
}

func (t *telegram) peakSignIns() (peak int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, count := range t.signIns {
		peak = max(peak, count)
	}
	return peak
}

// bot returns the request body that saves a connection to this server.
func (t *telegram) bot(secret int, enabled bool) object {
	return object{
		"plugin": "telegram", "enabled": enabled, "allow_private": []string{t.Listener.Addr().String()},
		"config":  object{"api_base": t.URL, "allowed_user_ids": []string{"*"}},
		"secrets": object{"token": fmt.Sprintf("%d:%s", 100_000+secret, token[:35])},
	}
}
