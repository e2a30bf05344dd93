package driver

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver/testdata/probe/script"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// Every encoding changes the token. Only base64 and hex change its core.
const (
	core  = "Zq7Kp2Vx9Lm4"
	token = "41" + core + `/+"&é <\%41>` + "Tail0123456789"
)

var probeModule *sandbox.Module

func TestMain(m *testing.M) {
	dir := testenv.Fixture(os.MkdirTemp("", "probe-"))
	engine := testenv.Fixture(sandbox.NewEngine(sandbox.Config{CacheDir: filepath.Join(testenv.CacheDir(dir), "machine-code")}))
	probeModule = testenv.Fixture(engine.Load(context.Background(), testenv.Fixture(pack.Build(context.Background(), "testdata/probe")), sandbox.Limits{}))
	defer os.RemoveAll(dir)
	m.Run()
}

type setup struct {
	scripts script.Set
	// config holds the addresses of the test's servers, which are allowed unless closed is set.
	config map[string]any
	closed bool
	limits abi.Limits
	lease  func() bool
	// commit can fail a commit before it is stored.
	commit   func() error
	captures []abi.Capture
	tracer   Tracer
	// module, if set, runs in place of the probe.
	module *sandbox.Module
}

// probe is a running connection of testdata/probe, and its store.
type probe struct {
	*Driver
	t      *testing.T
	commit func() error
	ended  chan struct{}

	mu      sync.Mutex
	pieces  map[string][]byte
	calls   []abi.Call
	answers []abi.Reply
	// shown is everything that reached the guest, the log or the store.
	shown   []byte
	commits []Commit
	durable map[string][]byte
	reports []Report
	logged  []string
}

// start runs the probe until the test ends, and then fails the test if the token got out.
func start(t *testing.T, s setup) *probe {
	t.Helper()
	m := testenv.Must(pack.ReadManifest("testdata/probe/connector.json"))(t)
	m.Limits, m.Captures = &s.limits, s.captures
	module := cmp.Or(s.module, probeModule)
	config := map[string]any{"scripts": hex.EncodeToString(testenv.Must(abi.Marshal(s.scripts))(t))}
	maps.Copy(config, s.config)
	granted := testenv.Must(grant.New(m, grant.Settings{Config: config, Secrets: map[string]string{"token": token}}, "https://host.example/hook"))(t)
	var allowed []string
	for _, origin := range granted.Origins() {
		if !s.closed {
			allowed = append(allowed, net.JoinHostPort(origin.Host, fmt.Sprint(origin.Port)))
		}
	}
	transport := testenv.Must(testenv.Must(egress.New(egress.Config{Network: egress.LoopbackOnly()}))(t).Transport(allowed, ""))(t)
	p := &probe{t: t, commit: s.commit, ended: make(chan struct{}), pieces: map[string][]byte{}, durable: map[string][]byte{}}
	p.Driver = New(Config{Grant: granted, Module: module, Transport: transport, Store: p, Tracer: s.tracer})
	// The log is redacted, which would hide what the guest really saw.
	p.pool.Close()
	p.pool = module.NewPool(p.recordOutput)
	go func() {
		defer close(p.ended)
		p.Run(t.Context(), Lease{Epoch: 7, Valid: func() bool { return s.lease == nil || s.lease() }})
	}()
	t.Cleanup(func() {
		<-p.ended
		p.Close()
		for _, form := range coreForms() {
			if at := bytes.Index(p.shown, []byte(form)); at >= 0 {
				t.Errorf("the token got out: %q", p.shown[max(at-60, 0):at+len(form)])
			}
		}
	})
	return p
}

func coreForms() []string {
	forms := []string{core, strings.ToLower(core), hex.EncodeToString([]byte(core))}
	for shift := range 3 {
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(core[shift:shift+9])))
	}
	return forms
}

func (p *probe) recordOutput(line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	words := strings.Fields(line)
	if len(words) != 3 {
		return
	}
	switch kind, id := words[0], words[1]; kind {
	case "piece":
		piece, err := base64.StdEncoding.DecodeString(words[2])
		equal(p.t, "decoding the probe's output", err, nil)
		p.pieces[id] = append(p.pieces[id], piece...)
	case "call":
		p.calls, p.shown = append(p.calls, decode[abi.Call](p.pieces[id])), append(p.shown, p.pieces[id]...)
	case "answer":
		p.answers, p.shown = append(p.answers, decode[abi.Reply](p.pieces[id])), append(p.shown, p.pieces[id]...)
	}
}

func (p *probe) State(context.Context) (map[string][]byte, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.durable), nil
}

func (p *probe) Commit(_ context.Context, commit Commit) error {
	if p.commit != nil {
		if err := p.commit(); err != nil {
			return err
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	encoded, err := abi.Marshal(commit)
	equal(p.t, "encoding a commit", err, nil)
	p.commits, p.shown = append(p.commits, commit), append(p.shown, encoded...)
	maps.Copy(p.durable, commit.State)
	maps.DeleteFunc(p.durable, func(_ string, value []byte) bool { return value == nil })
	return nil
}

func (p *probe) Report(report Report) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.reports, p.shown = append(p.reports, report), fmt.Append(p.shown, report)
}

func (p *probe) Log(_ slog.Level, line string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logged, p.shown = append(p.logged, line), append(p.shown, line...)
}

func snapshot[T any](p *probe, list *[]T) []T {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(*list)
}

// waitFor returns the first report of a state.
func (p *probe) waitFor(state abi.State) (report Report) {
	p.t.Helper()
	testenv.Eventually(p.t, "the connection is "+string(state), func() bool {
		reports := snapshot(p, &p.reports)
		index := slices.IndexFunc(reports, func(r Report) bool { return r.State == state })
		if index >= 0 {
			report = reports[index]
		}
		return index >= 0
	})
	return report
}

// waitAnswers waits until the guest has had this many answers to host calls.
func (p *probe) waitAnswers(count int) []abi.Reply {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprint(count, " host calls are answered"), func() bool { return len(snapshot(p, &p.answers)) >= count })
	return snapshot(p, &p.answers)
}

// waitCalls waits until the guest has had this many calls of an op, and returns their arguments.
func waitCalls[T any](p *probe, op abi.Op, count int) (all []T) {
	p.t.Helper()
	testenv.Eventually(p.t, fmt.Sprint("the guest gets ", count, " of ", op), func() bool {
		all = nil
		for _, call := range snapshot(p, &p.calls) {
			if call.Op == op {
				all = append(all, decode[T](call.Args))
			}
		}
		return len(all) >= count
	})
	return all
}

func decode[T any](data []byte) (value T) {
	if err := abi.Unmarshal(data, &value); err != nil {
		panic(err)
	}
	return value
}
