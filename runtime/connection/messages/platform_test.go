package messages

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/connection/conntest"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

var relayModule = sync.OnceValues(func() (*sandbox.Module, error) {
	wasm, err := pack.Build(context.Background(), "testdata/relay")
	if err != nil {
		return nil, err
	}
	return conntest.Engine.Load(context.Background(), wasm, sandbox.Limits{})
})

// platform is the server that testdata/relay sends to. A part's text is its name, and then
// what the platform does at each attempt: "a busy drop". Any further attempt is accepted.
//
//	busy    refuses it temporarily
//	reject  refuses it permanently
//	drop    closes the connection without a response
//	hold    accepts it once release is called
type platform struct {
	held    chan struct{}
	release func()

	mu       sync.Mutex
	names    map[string][]string // of the parts that arrived, by conversation
	attempts map[string]int      // by delivery key
}

func (p *platform) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var d abi.Delivery
	if err := json.NewDecoder(r.Body).Decode(&d); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	script := strings.Fields(d.Part.Text)
	p.mu.Lock()
	p.names[d.ConversationID] = append(p.names[d.ConversationID], script[0])
	p.attempts[d.Key]++
	attempt := p.attempts[d.Key]
	p.mu.Unlock()
	if attempt < len(script) {
		switch script[attempt] {
		case "busy":
			w.WriteHeader(http.StatusTooManyRequests)
		case "reject":
			w.WriteHeader(http.StatusBadRequest)
		case "drop":
			panic(http.ErrAbortHandler)
		case "hold":
			<-p.held
		}
	}
	fmt.Fprint(w, "id-"+script[0])
}

// received returns the name of the part of each attempt in a conversation, joined by commas.
func (p *platform) received(conversation string) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.names[conversation], ",")
}

// outboxFixture is the connection "bot", with a real driver for testdata/relay.
type outboxFixture struct {
	*conntest.Stores
	*platform
	t          *testing.T
	outbox     *Outbox
	connection *catalog.Connection
	manifest   *abi.Manifest
	edit       string
}

func setupOutbox(t *testing.T) *outboxFixture {
	t.Parallel()
	p := &platform{held: make(chan struct{}), names: map[string][]string{}, attempts: map[string]int{}}
	p.release = sync.OnceFunc(func() { close(p.held) })
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	t.Cleanup(p.release)

	const manifestPath = "testdata/relay/connector.json"
	s := conntest.Open(t, string(testenv.Must(os.ReadFile(manifestPath))(t)))
	edit := fmt.Sprintf(`{"plugin": "relay", "config": {"url": %q}, "allow_private": [%q]}`, server.URL, server.Listener.Addr())
	return &outboxFixture{
		Stores: s, platform: p, t: t, outbox: NewOutbox(s.DB, s.Registry, s.Catalog, s.Log), edit: edit,
		connection: s.Save(t, "bot", edit), manifest: testenv.Must(pack.ReadManifest(manifestPath))(t),
	}
}

// startSender takes the lease and delivers the outbox, as a replica does.
func (f *outboxFixture) startSender() (stop func()) {
	t := f.t
	connection, granted, err := f.Catalog.Grant(t.Context(), f.Fingerprint(t, "bot"), f.manifest, "")
	testenv.Check(t, err)
	dialer := testenv.Must(egress.New(egress.Config{Network: egress.LoopbackOnly()}))(t)
	d := driver.New(driver.Config{
		Grant: granted, Module: testenv.Must(relayModule())(t), Transport: testenv.Must(dialer.Transport(connection.AllowPrivate, ""))(t), Store: emptyStore{},
	})
	t.Cleanup(d.Close)
	epoch := takeLease(t, f.Stores, connection.Key)
	conntest.Start(t, f.outbox.Run)
	// The driver is never told that its lease is lost, so only the database can fence it.
	conntest.Start(t, func(ctx context.Context) { d.Run(ctx, driver.Lease{Epoch: epoch, Valid: func() bool { return true }}) })
	return conntest.Start(t, func(ctx context.Context) {
		f.outbox.Deliver(ctx, Destination{Key: connection.Key, Generation: connection.Generation, Transport: d, Fence: LeaseFence(connection.Key, epoch)})
	})
}

// emptyStore suffices for a connector that receives nothing and keeps no state.
type emptyStore struct{}

func (emptyStore) State(context.Context) (map[string][]byte, error) { return map[string][]byte{}, nil }
func (emptyStore) Commit(context.Context, driver.Commit) error      { return nil }
func (emptyStore) Report(driver.Report)                             {}
func (emptyStore) Log(slog.Level, string)                           {}

func request(conversation, text string) SendRequest {
	return SendRequest{Connection: "bot", Author: "ada", Send: Send{ConversationID: conversation, Text: text}}
}

func (f *outboxFixture) enqueue(r SendRequest) (receipt Receipt, err error) {
	err = f.DB.Tx(f.t.Context(), func(tx *sqlx.Tx) error {
		receipt, err = f.outbox.EnqueueIn(f.t.Context(), tx, r)
		return err
	})
	return receipt, err
}

func (f *outboxFixture) send(conversation, text string) int64 {
	f.t.Helper()
	return testenv.Must(f.enqueue(request(conversation, text)))(f.t).ID
}

func (f *outboxFixture) entry(id int64) Entry {
	f.t.Helper()
	return testenv.Must(f.outbox.Get(f.t.Context(), access.Host, id))(f.t)
}

// waitFinal waits for an entry's final status, and meanwhile cuts every backoff short.
func (f *outboxFixture) waitFinal(id int64) (entry Entry) {
	f.t.Helper()
	testenv.Eventually(f.t, "the entry has a final status", func() bool {
		if testenv.Must(f.DB.MustExec(`UPDATE outbox SET due_at = now() WHERE due_at > now() AND tries > 0`).RowsAffected())(f.t) > 0 {
			testenv.Check(f.t, f.outbox.sweep(f.t.Context()))
		}
		entry = f.entry(id)
		return entry.Status != Queued
	})
	return entry
}

func (f *outboxFixture) waitReceived(conversation, names string) {
	f.t.Helper()
	testenv.Eventually(f.t, "the platform has received "+names, func() bool { return strings.HasPrefix(f.received(conversation), names) })
}
