package chaos

import (
	"context"
	"flag"
	"fmt"
	"maps"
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
	messages = flag.Int("messages", 1200, "how many messages, half in and half out; a tenth as many more, up to 3,000, are questions to the agent")
	rounds   = flag.Int("rounds", 1, "how often each fault happens")
	seed     = flag.Uint64("seed", 1, "seed of the faults")
	timed    = flag.Bool("timed", false, "fail if a takeover is slower than promised")
)

const (
	bots = 6
	// streams is how many conversations run at once of each kind: received by poll, received by webhook, and sent.
	streams = 12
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

// unlimitedTelegram is the bundled Telegram connector without its rate limit, under which the sends would take an hour.
var unlimitedTelegram = sync.OnceValue(func() []byte {
	wasm := testenv.Fixture(testenv.Fixture(pack.Bundled())["telegram"].Build(context.Background(), cache))
	m := testenv.Fixture(pack.Inspect(wasm))
	m.ID, m.Channel.Rate = "unpaced", nil
	return testenv.Fixture(pack.Pack(wasm, m))
})

// deployment is three replicas, their database and a mock platform.
type deployment struct {
	t        *testing.T
	cluster  *postgrestest.Cluster
	db       *postgres.DB
	platform *platform
	agent    *agent
	random   *rand.Rand
	freezes  int

	mu       sync.Mutex
	replicas []*replica
	history  history
}

func token(bot int) string { return fmt.Sprintf("%d:made-up-token-for-chaos", bot+1) }

func deploy(t *testing.T, setupSQL string) *deployment {
	t.Parallel()
	d := &deployment{t: t, cluster: postgrestest.NewCluster(t), platform: startPlatform(t, *seed), random: rand.New(rand.NewPCG(*seed, 2))}
	d.db = postgrestest.Connect(t, d.cluster.URL())
	for range 3 {
		d.replicas = append(d.replicas, startReplica(t, t.TempDir(), d.cluster.URL()))
	}
	// This comes after the first start, which refuses a database that has tables of others.
	d.db.MustExec(watchWrites + ";" + setupSQL)
	first := d.replicas[0]
	first.Post("/admin/api/connectors", unlimitedTelegram()).Want(201)
	for bot := range bots {
		first.Connect(fmt.Sprint("bot", bot), d.botConnection(bot, false))
	}
	hooks := hosttest.WebhookConnection("")
	hooks["agent"] = false
	first.Connect("hooks", hooks)
	d.startAgent(first)
	d.platform.locked(func() { d.platform.faulty = true })
	return d
}

func (d *deployment) botConnection(bot int, agent bool) object {
	return object{
		"plugin": "unpaced", "config": object{"api_base": d.platform.url, "allowed_user_ids": []string{"*"}}, "agent": agent, "auto_reply": agent,
		"secrets": object{"token": token(bot)}, "allow_private": []string{hosttest.Address(d.platform.url)},
	}
}

func (d *deployment) replica(i int) *replica {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.replicas[i%len(d.replicas)]
}

// retry sends a request to one replica after another until one accepts it, as a platform or an API client would.
func (d *deployment) retry(ctx context.Context, first int, request func(*replica) *http.Request) (accepted bool) {
	client := &http.Client{Timeout: 5 * time.Second}
	for i := first; ctx.Err() == nil; i++ {
		if response, err := client.Do(request(d.replica(i))); err == nil {
			if response.Body.Close(); response.StatusCode/100 == 2 {
				return true
			} else if response.StatusCode/100 != 5 {
				d.t.Errorf("%s: status %d", response.Request.URL, response.StatusCode)
				return false
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
	return false
}

// sendMessages spreads the messages evenly over the duration, and returns when all have been accepted.
func (d *deployment) sendMessages(ctx context.Context, total int, duration time.Duration) {
	var sending sync.WaitGroup
	startStream := func(stream string, count int, into *[]string, send func(n int, text string) bool) {
		sending.Go(func() {
			for n, began := 1, time.Now(); n <= count && ctx.Err() == nil; n++ {
				time.Sleep(time.Until(began.Add(duration * time.Duration(n) / time.Duration(count))))
				if text := fmt.Sprint(stream, " ", n); send(n, text) {
					d.mu.Lock()
					*into = append(*into, text)
					d.mu.Unlock()
				}
			}
		})
	}
	quarter := (total + 4*streams - 1) / (4 * streams)
	for stream := range streams {
		startStream(fmt.Sprint("polled", stream), quarter, nil, func(_ int, text string) bool {
			d.platform.push(token(stream%bots), 100+stream, text)
			return false // The platform records it when a later poll confirms it.
		})
		startStream(fmt.Sprint("hooked", stream), quarter, &d.history.acknowledged, func(n int, text string) bool {
			body := fmt.Sprintf(`{"conversation_id": "c%d", "sender_id": "s", "message_id": %q, "text": %[2]q}`, stream, text)
			hook := func(r *replica) *http.Request {
				return testenv.Fixture(r.Signed("id", body).Request("POST", "/hooks/hooks", body))
			}
			// Every tenth webhook is delivered twice, as a platform may do even after an acknowledgement.
			return d.retry(ctx, n, hook) && (n%10 != 0 || d.retry(ctx, n+1, hook))
		})
		startStream(fmt.Sprint("out", stream), 2*quarter, &d.history.accepted, func(n int, text string) bool {
			return d.retry(ctx, n, func(r *replica) *http.Request {
				return testenv.Fixture(r.With("Idempotency-Key", text).Request("POST", fmt.Sprintf("/api/v1/connections/bot%d/messages", stream%bots),
					object{"conversation_id": fmt.Sprint(100 + stream), "text": text}))
			})
		})
	}
	sending.Wait()
}

func (d *deployment) condition(query string, args ...any) func() bool {
	return func() (holds bool) { return d.db.Get(&holds, `SELECT `+query, args...) == nil && holds }
}

// pickReplica waits until the connections run evenly on three replicas, and picks one at random.
func (d *deployment) pickReplica() (int, *replica) {
	testenv.Eventually(d.t, "connections are spread", d.condition(`count(DISTINCT holder) = 3 AND bool_and(holder IS NOT NULL AND reported_epoch = epoch AND state = 'running')
		AND max(n) - min(n) <= 1 FROM (SELECT *, count(*) OVER (PARTITION BY holder) AS n FROM leases) l`))
	i := d.random.IntN(3)
	return i, d.replica(i)
}

// awaitTakeover waits until other replicas hold all of a replica's leases. Only -timed enforces the limit.
func (d *deployment) awaitTakeover(r *replica, after string, limit time.Duration) {
	began := time.Now()
	testenv.Eventually(d.t, "the leases are taken over",
		d.condition(`NOT EXISTS (SELECT FROM leases LEFT JOIN replicas ON id = holder WHERE holder IS NULL OR name LIKE $1)`, fmt.Sprint("%:", r.port)))
	took := time.Since(began).Round(10 * time.Millisecond)
	if d.t.Logf("takeover after %s: %s", after, took); *timed && took > limit {
		d.t.Errorf("that is more than %s", limit)
	}
}

func (d *deployment) replace(i int, signal syscall.Signal, what string, limit time.Duration) {
	r := d.replica(i)
	r.signal(signal)
	d.awaitTakeover(r, what, limit)
	r.wait()
	successor := startReplica(d.t, d.t.TempDir(), d.cluster.URL())
	d.mu.Lock()
	defer d.mu.Unlock()
	d.replicas[i] = successor
}

// freeze suspends a replica until its leases are taken over. It then resumes the replica with renewals blocked,
// so that the replica handles its pending work before it learns that it has lost them. That includes the answer of a turn that has acted.
func (d *deployment) freeze() {
	_, r, release := d.strandTurn("acts")
	r.signal(syscall.SIGSTOP)
	// Each poll that the replica has open gets a message, which it then tries to commit.
	d.freezes++
	for bot := range bots {
		d.platform.push(token(bot), 100+streams+bot, fmt.Sprint("frozen", bot, " ", d.freezes))
	}
	release()
	d.awaitTakeover(r, "a freeze", 15*time.Second)
	testenv.Eventually(d.t, "its turns are interrupted", d.condition(`NOT EXISTS (SELECT FROM runs WHERE status = 'running' AND replica NOT IN (SELECT id FROM replicas))`))
	tx := d.db.MustBegin()
	defer tx.Rollback() //nolint:errcheck // It holds only a lock.
	tx.MustExec(`LOCK TABLE replicas IN SHARE MODE`)
	r.signal(syscall.SIGCONT)
	// A fenced commit leaves no trace to wait for, so the replica gets a fixed time in which to attempt one.
	time.Sleep(3 * time.Second)
}

func (d *deployment) faults() []func() {
	return []func(){
		d.freeze,
		func() {
			i, r, release := d.strandTurn("reads")
			r.signal(syscall.SIGKILL)
			release()
			d.replace(i, syscall.SIGKILL, "kill -9", 15*time.Second)
		},
		func() {
			i, _ := d.pickReplica()
			d.replace(i, syscall.SIGTERM, "a clean stop", 2*time.Second)
		},
		func() {
			d.cluster.Stop()
			d.cluster.Start()
		},
		func() {
			_, r, release := d.strandTurn("reads")
			r.proxy.Lock()
			defer r.proxy.Unlock()
			release()
			d.awaitTakeover(r, "a hang of the database's connections", 15*time.Second)
		},
	}
}

// run sends messages while the faults happen, and returns the rules that were broken.
func (d *deployment) run(total int, faults []func()) map[string][]string {
	duration := time.Duration(len(faults)) * 8 * time.Second
	ctx, cancel := context.WithTimeout(d.t.Context(), 3*duration+3*time.Minute)
	var sending sync.WaitGroup
	defer sending.Wait()
	defer cancel()
	d.pickReplica()
	sending.Go(func() { d.sendMessages(ctx, total, duration) })
	sending.Go(func() { d.askQuestions(ctx, min(total/10, 3000), duration*9/10) })
	for _, fault := range faults {
		fault()
	}
	sending.Wait()
	d.platform.locked(func() { d.platform.faulty = false })
	for settled := false; !settled && ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
		d.platform.locked(func() { settled = len(d.platform.confirmed) == d.platform.updates })
		settled = settled && d.condition(agentIdleSQL+` AND NOT EXISTS (SELECT FROM outbox WHERE status = 'queued')`)()
	}
	if ctx.Err() != nil {
		d.t.Error("the messages did not all get through in time")
	}

	h := d.history
	h.chats = d.chats()
	d.platform.locked(func() {
		h.acknowledged, h.delivered = slices.Concat(h.acknowledged, d.platform.confirmed), slices.Clone(d.platform.delivered)
	})
	var entries []struct{ Text, Status string }
	for _, err := range []error{
		d.db.Select(&h.stored, `SELECT text FROM inbox ORDER BY id`), d.db.Select(&entries, `SELECT text, status FROM outbox WHERE connection NOT LIKE 'agent-%'`), d.db.Get(&h.stale, `SELECT count(*) FROM stale_writes`),
	} {
		testenv.Check(d.t, err)
	}
	h.outbox = map[string][]string{}
	statuses := map[string]int{}
	for _, e := range entries {
		h.outbox[e.Text] = append(h.outbox[e.Text], e.Status)
		statuses[e.Status]++
	}
	d.t.Logf("%d acknowledged, %d stored, %d accepted to send: %v", len(h.acknowledged), len(h.stored), len(h.accepted), statuses)
	if len(h.acknowledged)+len(h.accepted) < total || statuses["sent"] < len(h.accepted)/2 {
		d.t.Error("too little happened for the history to mean anything")
	}
	return h.check()
}

func TestNothingIsLostOrDoubledThroughFaults(t *testing.T) {
	d := deploy(t, "")
	faults := slices.Repeat(d.faults(), *rounds)
	d.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	for rule, texts := range d.run(*messages, faults) {
		t.Errorf("%s: %d, such as %q", rule, len(texts), texts[0])
	}
}

func TestWithoutItsSafeguardsTheCheckerFails(t *testing.T) {
	// With a constant epoch, an earlier holder of a lease passes the check for the current one.
	// A turn that has acted stays repeatable, and the turns of one chat are dropped with no word.
	d := deploy(t, `
		ALTER TABLE inbox DROP CONSTRAINT inbox_connection_key_dedupe_key;
		CREATE FUNCTION one_epoch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.epoch = 1; RETURN NEW; END $$;
		CREATE TRIGGER one_epoch BEFORE UPDATE OF epoch ON leases FOR EACH ROW EXECUTE FUNCTION one_epoch();
		CREATE FUNCTION careless() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			NEW.repeatable = true;
			IF NEW.message IN (SELECT id FROM inbox WHERE conversation_id = '1001') THEN NEW.status = 'cancelled'; END IF;
			RETURN NEW;
		END $$;
		CREATE TRIGGER careless BEFORE INSERT OR UPDATE ON runs FOR EACH ROW EXECUTE FUNCTION careless()`)
	broken := d.run(600, []func(){func() {
		// A busy replica may be frozen between its polls, and then has nothing to commit.
		for d.freezes < 3 && !d.condition(`EXISTS (SELECT FROM stale_writes)`)() {
			d.freeze()
		}
	}})
	for _, rule := range []string{"stored twice", "committed without the lease", "acted twice", "neither answer nor notice"} {
		if broken[rule] == nil {
			t.Errorf("the checker missed %q, and found %q", rule, slices.Sorted(maps.Keys(broken)))
		}
	}
}
