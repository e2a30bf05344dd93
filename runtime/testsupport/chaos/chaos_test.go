package chaos

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var (
	messages = flag.Int("messages", 1200, "how many messages, half in and half out")
	rounds   = flag.Int("rounds", 1, "how often each fault happens")
	seed     = flag.Uint64("seed", 1, "seed of the faults")
	timed    = flag.Bool("timed", false, "fail if a takeover is slower than promised")
)

const (
	bots = 6
	// lines is how many conversations flow at once in each of three ways: polled, by webhook, and out.
	lines = 12
)

// watchWrites records each write of a connection's state by a replica while another holds its lease.
const watchWrites = `
	CREATE TABLE stale_writes (writer text);
	CREATE FUNCTION note_stale() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		INSERT INTO stale_writes SELECT current_setting('application_name') FROM leases JOIN replicas ON id = holder
		WHERE connection_key = NEW.connection_key AND name NOT LIKE '%:' || current_setting('application_name');
		RETURN NEW;
	END $$;
	CREATE TRIGGER note_stale BEFORE INSERT ON connection_state FOR EACH ROW EXECUTE FUNCTION note_stale()`

// unpaced is the bundled Telegram connector without its rate, at which the sends would take an hour.
var unpaced = sync.OnceValue(func() []byte {
	wasm := testenv.Fixture(testenv.Fixture(pack.Bundled())["telegram"].Build(context.Background(), cache))
	m := testenv.Fixture(pack.Inspect(wasm))
	m.ID, m.Channel.Rate = "unpaced", nil
	return testenv.Fixture(pack.Pack(wasm, m))
})

type world struct {
	t        *testing.T
	cluster  *postgrestest.Cluster
	db       *postgres.DB
	platform *platform
	random   *rand.Rand

	mu       sync.Mutex
	replicas []*replica
	history  history
}

func token(bot int) string { return fmt.Sprintf("%d:made-up-token-for-chaos", bot+1) }

func build(t *testing.T, alterations string) *world {
	t.Parallel()
	w := &world{t: t, cluster: postgrestest.NewCluster(t), platform: startPlatform(t, *seed), random: rand.New(rand.NewPCG(*seed, 2))}
	w.db = postgrestest.Connect(t, w.cluster.URL())
	w.db.MustExec(watchWrites + ";" + alterations)
	for range 3 {
		w.replicas = append(w.replicas, startReplica(t, t.TempDir(), w.cluster.URL()))
	}
	first := w.replicas[0]
	first.Post("/admin/api/connectors", unpaced()).Want(201)
	for bot := range bots {
		first.Connect(fmt.Sprint("bot", bot), object{
			"plugin": "unpaced", "config": object{"api_base": w.platform.url, "allowed_user_ids": []string{"*"}},
			"secrets": object{"token": token(bot)}, "allow_private": []string{hosttest.Address(w.platform.url)},
		})
	}
	first.Connect("hooks", hosttest.WebhookConnection(""))
	w.platform.with(func() { w.platform.unruly = true })
	return w
}

func (w *world) replica(i int) *replica {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.replicas[i%len(w.replicas)]
}

// insist repeats a request on one replica after another until it is taken, as a platform or a careful program does.
func (w *world) insist(ctx context.Context, first int, request func(*replica) *http.Request) (taken bool) {
	client := &http.Client{Timeout: 5 * time.Second}
	for i := first; ctx.Err() == nil; i++ {
		if response, err := client.Do(request(w.replica(i))); err == nil {
			if response.Body.Close(); response.StatusCode/100 == 2 {
				return true
			} else if response.StatusCode/100 != 5 {
				w.t.Errorf("%s: status %d", response.Request.URL, response.StatusCode)
				return false
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
	return false
}

// flow sends the messages evenly over about so long, and returns when all have been taken.
func (w *world) flow(ctx context.Context, total int, over time.Duration) {
	var sending sync.WaitGroup
	each := func(line string, count int, into *[]string, send func(n int, text string) bool) {
		sending.Go(func() {
			for n, began := 1, time.Now(); n <= count && ctx.Err() == nil; n++ {
				time.Sleep(time.Until(began.Add(over * time.Duration(n) / time.Duration(count))))
				if text := fmt.Sprint(line, " ", n); send(n, text) {
					w.mu.Lock()
					*into = append(*into, text)
					w.mu.Unlock()
				}
			}
		})
	}
	quarter := (total + 4*lines - 1) / (4 * lines)
	for line := range lines {
		each(fmt.Sprint("polled", line), quarter, nil, func(_ int, text string) bool {
			w.platform.push(token(line%bots), 100+line, text)
			return false // The platform knows when it is confirmed.
		})
		each(fmt.Sprint("hooked", line), quarter, &w.history.acknowledged, func(n int, text string) bool {
			body := fmt.Sprintf(`{"conversation_id": "c%d", "sender_id": "s", "message_id": %q, "text": %[2]q}`, line, text)
			hook := func(r *replica) *http.Request {
				return testenv.Fixture(r.Signed("id", body).Request("POST", "/hooks/hooks", body))
			}
			// A platform also repeats some that it has seen acknowledged.
			return w.insist(ctx, n, hook) && (n%10 != 0 || w.insist(ctx, n+1, hook))
		})
		each(fmt.Sprint("out", line), 2*quarter, &w.history.accepted, func(n int, text string) bool {
			return w.insist(ctx, n, func(r *replica) *http.Request {
				return testenv.Fixture(r.With("Idempotency-Key", text).Request("POST", fmt.Sprintf("/api/v1/connections/bot%d/messages", line%bots),
					object{"conversation_id": fmt.Sprint(100 + line), "text": text}))
			})
		})
	}
	sending.Wait()
}

func (w *world) holds(query string, args ...any) func() bool {
	return func() (holds bool) { return w.db.Get(&holds, `SELECT `+query, args...) == nil && holds }
}

// victim waits until each of three replicas runs some connections, and picks one.
func (w *world) victim() (int, *replica) {
	testenv.Eventually(w.t, "connections are spread", w.holds(`count(DISTINCT holder) = 3 AND bool_and(holder IS NOT NULL AND reported_epoch = epoch AND state = 'running')
		AND max(n) - min(n) <= 1 FROM (SELECT *, count(*) OVER (PARTITION BY holder) AS n FROM leases) l`))
	i := w.random.IntN(3)
	return i, w.replica(i)
}

// takeover waits until others hold all of a replica's leases.
func (w *world) takeover(r *replica, after string, promised time.Duration) {
	began := time.Now()
	testenv.Eventually(w.t, "the leases are taken over",
		w.holds(`NOT EXISTS (SELECT FROM leases LEFT JOIN replicas ON id = holder WHERE holder IS NULL OR name LIKE $1)`, fmt.Sprint("%:", r.port)))
	took := time.Since(began).Round(10 * time.Millisecond)
	if w.t.Logf("takeover after %s: %s", after, took); *timed && took > promised {
		w.t.Errorf("that is more than %s", promised)
	}
}

func (w *world) replace(signal syscall.Signal, what string, promised time.Duration) {
	i, r := w.victim()
	r.signal(signal)
	w.takeover(r, what, promised)
	r.wait()
	successor := startReplica(w.t, w.t.TempDir(), w.cluster.URL())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.replicas[i] = successor
}

// freeze stops a replica past its lease. When it wakes, renewals are held up, so that it acts on what it was told before it learns of its loss.
func (w *world) freeze() {
	_, r := w.victim()
	r.signal(syscall.SIGSTOP)
	w.takeover(r, "a freeze", 15*time.Second)
	tx := w.db.MustBegin()
	defer tx.Rollback() //nolint:errcheck // It holds only a lock.
	tx.MustExec(`LOCK TABLE replicas IN SHARE MODE`)
	r.signal(syscall.SIGCONT)
	time.Sleep(3 * time.Second)
}

func (w *world) faults() []func() {
	return []func(){
		w.freeze,
		func() { w.replace(syscall.SIGKILL, "kill -9", 15*time.Second) },
		func() { w.replace(syscall.SIGTERM, "a clean stop", 2*time.Second) },
		func() {
			w.cluster.Stop()
			w.cluster.Start()
		},
		func() {
			_, r := w.victim()
			r.link.Lock()
			defer r.link.Unlock()
			w.takeover(r, "a hang of the database's connections", 15*time.Second)
		},
	}
}

// run lets messages flow through the faults, and returns what went wrong.
func (w *world) run(total int, faults []func()) map[string][]string {
	over := time.Duration(len(faults)) * 8 * time.Second
	ctx, cancel := context.WithTimeout(w.t.Context(), 3*over+3*time.Minute)
	var flowing sync.WaitGroup
	defer flowing.Wait()
	defer cancel()
	w.victim()
	flowing.Go(func() { w.flow(ctx, total, over) })
	for _, fault := range faults {
		fault()
	}
	flowing.Wait()
	w.platform.with(func() { w.platform.unruly = false })
	for settled := false; !settled && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		w.platform.with(func() { settled = len(w.platform.confirmed) == w.platform.updates })
		settled = settled && w.holds(`NOT EXISTS (SELECT FROM outbox WHERE status = 'queued')`)()
	}
	if ctx.Err() != nil {
		w.t.Error("the messages did not all get through in time")
	}

	h := w.history
	w.platform.with(func() {
		h.acknowledged, h.delivered = slices.Concat(h.acknowledged, w.platform.confirmed), slices.Clone(w.platform.delivered)
	})
	var entries []struct{ Text, Status string }
	for _, err := range []error{
		w.db.Select(&h.stored, `SELECT text FROM inbox ORDER BY id`), w.db.Select(&entries, `SELECT text, status FROM outbox`), w.db.Get(&h.stale, `SELECT count(*) FROM stale_writes`),
	} {
		testenv.Check(w.t, err)
	}
	h.outbox = map[string][]string{}
	statuses := map[string]int{}
	for _, e := range entries {
		h.outbox[e.Text] = append(h.outbox[e.Text], e.Status)
		statuses[e.Status]++
	}
	w.t.Logf("%d acknowledged, %d stored, %d accepted to send: %v", len(h.acknowledged), len(h.stored), len(h.accepted), statuses)
	if len(h.acknowledged)+len(h.accepted) < total || statuses["sent"] < len(h.accepted)/2 {
		w.t.Error("too little happened for the history to mean anything")
	}
	return h.check()
}

func TestNothingIsLostOrDoubledThroughFaults(t *testing.T) {
	w := build(t, "")
	faults := slices.Repeat(w.faults(), *rounds)
	w.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for promise, texts := range w.run(*messages, faults) {
		t.Errorf("%s: %d, such as %q", promise, len(texts), texts[0])
	}
}

func TestWithoutFencingAndDeduplicationTheCheckerFails(t *testing.T) {
	// With one epoch for ever, every holder that a lease has had passes for its present one.
	w := build(t, `
		ALTER TABLE inbox DROP CONSTRAINT inbox_connection_key_dedupe_key;
		CREATE FUNCTION one_epoch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.epoch = 1; RETURN NEW; END $$;
		CREATE TRIGGER one_epoch BEFORE UPDATE OF epoch ON leases FOR EACH ROW EXECUTE FUNCTION one_epoch()`)
	if broken := w.run(600, []func(){w.freeze}); broken["stored twice"] == nil || broken["committed without the lease"] == nil {
		t.Errorf("the checker found only %.500s", fmt.Sprint(broken))
	}
}
