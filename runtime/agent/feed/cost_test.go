package feed_test

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

// statementLog is a loopback proxy to a test's database, which keeps the text of each statement.
type statementLog struct {
	url        string
	mu         sync.Mutex
	statements []string
}

func logStatements(t *testing.T) *statementLog {
	config := testenv.Must(pq.NewConfig(postgrestest.URL(t)))(t)
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	address := url.URL{Scheme: "postgres", User: url.UserPassword(config.User, config.Password), Host: listener.Addr().String(), Path: config.Database}
	l := &statementLog{url: address.String() + "?sslmode=disable"}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Dial("unix", filepath.Join(config.Host, ".s.PGSQL."+strconv.Itoa(int(config.Port))))
			if err != nil {
				t.Error(err)
				client.Close()
				return
			}
			relays.Go(func() {
				defer client.Close()
				_, _ = io.Copy(client, server) // Either side may close first.
			})
			relays.Go(func() {
				defer server.Close()
				l.record(bufio.NewReader(io.TeeReader(client, server)))
			})
		}
	})
	return l
}

// record reads a client's messages. Each has a type and a length, except that the first has no type.
func (l *statementLog) record(client *bufio.Reader) {
	for kind, err := byte(0), error(nil); err == nil; kind, err = client.ReadByte() {
		var length uint32
		if binary.Read(client, binary.BigEndian, &length) != nil {
			return
		}
		body := make([]byte, length-4)
		if _, err := io.ReadFull(client, body); err == nil && (kind == 'Q' || kind == 'P') {
			l.mu.Lock()
			l.statements = append(l.statements, string(body))
			l.mu.Unlock()
		}
	}
}

func (l *statementLog) reset() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.statements = nil
}

func (l *statementLog) count(holding string) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, statement := range l.statements {
		if strings.Contains(statement, holding) {
			n++
		}
	}
	return n
}

func takeTurns(h *hosttest.Host, session string, n int) {
	for i := range n {
		h.Say(session, "hello")
		h.Claim().Finish(fmt.Sprintf("answer %d.", i))
	}
}

func TestStreamsAddNoQueries(t *testing.T) {
	t.Parallel()
	const turns, idle, following = 5, 100, 50
	log := logStatements(t)
	h := hosttest.Start(t, hosttest.ExternalEngine, func(c *host.Config) { c.DatabaseURL = log.url })
	eda := h.Operator("eda", "editor")
	busy, quiet := h.OpenRoot(), eda.OpenRoot()
	streams := []*hosttest.Stream{h.Watch("/api/v1/events")}
	work := func(last string) int {
		log.reset()
		takeTurns(h, busy, turns)
		h.Say(busy, "hello")
		turn := h.Claim()
		h.Approved(turn, "channel_configuration", hosttest.Object{"operation": "status"}).Want(200)
		turn.Finish(last)
		for _, s := range streams {
			s.WaitFor("run", last)
		}
		return log.count("")
	}
	alone := work("the first round")

	for range idle {
		eda.Watch("/api/v1/sessions/" + quiet + "/events")
	}
	for range following / 2 {
		streams = append(streams, h.Watch("/api/v1/events"), h.Watch("/api/v1/sessions/"+busy+"/events"))
	}
	// One read by each stream for each turn would add 900. The margin is for polls, and for how events fall into batches.
	if crowded := work("the second round"); crowded > alone+300 {
		t.Errorf("the turns took %d statements with one stream, and %d with %d more", alone, crowded, idle+following)
	}

	log.reset()
	testenv.Eventually(t, "the streams' approvers are renewed, and their sign-ins checked", func() bool {
		return log.count("INTO subscribers") > 0 && log.count("operator_sessions") > 0
	})
	takeTurns(h, busy, 1)
	if renewals, checks := log.count("INTO subscribers"), log.count("operator_sessions"); renewals > 5 || checks > 5 {
		t.Errorf("idle streams made %d renewals and %d checks", renewals, checks)
	}
}

func BenchmarkFortyTurns(b *testing.B) {
	for _, idle := range []int{0, 500} {
		b.Run(fmt.Sprintf("%d idle streams", idle), func(b *testing.B) {
			h := hosttest.Start(b, hosttest.ExternalEngine)
			busy, quiet := h.OpenRoot(), h.OpenRoot()
			for range idle {
				h.Watch("/api/v1/sessions/" + quiet + "/events")
			}
			for b.Loop() {
				takeTurns(h, busy, 40)
			}
		})
	}
}
