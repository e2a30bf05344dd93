package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"

	extism "github.com/extism/go-sdk"
	"github.com/tetratelabs/wazero"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/bench/guest/update"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

const extismTimeoutMS = 2000

func (b *suite) calls() (rows []row) {
	b.build()
	c := loadConnector(b.dir)
	defer c.engine.Close()
	newExtism, unloadExtism := loadExtism(b.dir, extismTimeoutMS)
	defer unloadExtism()
	newWithoutTimeout, unloadWithoutTimeout := loadExtism(b.dir, 0)
	defer unloadWithoutTimeout()

	compare := func(name string, target float64, step func(newGuest func() guest) func()) {
		s := interleave(size.callRounds, timed(size.callPeriod, step(c.newGuest)), timed(size.callPeriod, step(newExtism)), timed(size.callPeriod, step(newWithoutTimeout)))
		rows = append(rows,
			row{name: name, unit: "µs", ours: s[0], against: "Extism", theirs: s[1], goal: timesLess, target: target},
			row{name: name, unit: "µs", ours: s[0], against: "Extism with no timeout", theirs: s[2]})
	}
	compare("A call that parses a Telegram update", 4, func(newGuest func() guest) func() { return newGuest().checkedParse })
	compare("A call that echoes 64 KiB", 30, func(newGuest func() guest) func() { return newGuest().checkedEcho })
	compare("New instance and first call", 10, func(newGuest func() guest) func() {
		return func() {
			g := newGuest()
			g.checkedParse()
			g.close()
		}
	})
	return append(rows, c.metering())
}

// metering makes the same call to the metered module in the sandbox, and to the unmodified module on plain wazero.
func (c *connector) metering() row {
	args := abi.WebhookRequest{Method: http.MethodPost, Headers: map[string]string{"content-type": "application/json"}, Body: telegramUpdate}
	request := must(abi.Marshal(abi.Call{Op: abi.OpWebhook, Args: must(abi.Marshal(args))}))

	plain := wazero.NewRuntime(ctx)
	defer plain.Close(ctx)
	wasi.MustInstantiate(ctx, plain)
	must(plain.NewHostModuleBuilder("bulkhead").
		NewFunctionBuilder().WithFunc(func(_, _ uint32) uint32 { return 0 }).Export("call").
		NewFunctionBuilder().WithFunc(func(uint32) {}).Export("read").Instantiate(ctx))
	module := must(plain.InstantiateWithConfig(ctx, c.wasm,
		wazero.NewModuleConfig().WithStartFunctions("_initialize").WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader)))
	alloc, call, length := module.ExportedFunction("bh_alloc"), module.ExportedFunction("bh_call"), uint64(len(request))
	unmetered := func() []byte {
		address := must(alloc.Call(ctx, length))[0]
		module.Memory().Write(uint32(address), request)
		result := must(call.Call(ctx, address, length))[0]
		reply, _ := module.Memory().Read(uint32(result>>32), uint32(result))
		return reply
	}
	want := bytes.Clone(unmetered())
	expect(bytes.Contains(want, []byte(parsed.Text)), "the unmetered guest answered %q", want)
	same := func(reply []byte) error {
		expect(bytes.Equal(reply, want), "the replies differ")
		return nil
	}
	pool := c.module.NewPool(nil)
	s := interleave(size.callRounds,
		timed(size.callPeriod, func() { check(pool.Call(ctx, request, nil, same)) }),
		timed(size.callPeriod, func() { check(same(unmetered())) }))
	return row{name: "Cost of metering on the parse call", unit: "µs", ours: s[0], against: "unmetered", theirs: s[1], goal: atMost, target: 1.4}
}

// instances measures memory in a new process each round, so that no free heap is left from earlier rounds.
func (b *suite) instances() []row {
	b.build()
	probe := func(side string) func() float64 {
		return func() float64 {
			return must(strconv.ParseFloat(string(must(childCommand(asMemoryProbe, b.dir, side).Output())), 64))
		}
	}
	s := interleave(size.loadRounds, probe("bulkhead"), probe("extism"))
	return []row{{name: "Private memory per instance, after one call", unit: "KiB", ours: s[0], against: "Extism", theirs: s[1], goal: timesLess, target: 10}}
}

func printInstanceMemory(dir, side string) {
	const count = 50
	var newGuest func() guest
	if side == "extism" {
		newGuest, _ = loadExtism(dir, extismTimeoutMS)
	} else {
		newGuest = loadConnector(dir).newGuest
	}
	var guests []guest
	add := func(count int) float64 {
		for range count {
			guests = append(guests, newGuest())
			guests[len(guests)-1].checkedParse()
		}
		runtime.GC() // FreeOSMemory collects again, which frees what pools and finalizers held.
		debug.FreeOSMemory()
		return privateKiB()
	}
	before := add(5)
	fmt.Print((add(count) - before) / count)
	runtime.KeepAlive(guests)
}

const (
	tokenHeader = "X-Telegram-Bot-Api-Secret-Token"
	token       = "7QKD2MXW5RZ4HB6TJ3VNYC2PLA7GFE4SU6OI3WKD5MXQ2RZ7HB4T"
)

var (
	telegramUpdate = []byte(`{"update_id":912345678,"message":{"message_id":4211,"from":{"id":123456789,"is_bot":false,` +
		`"first_name":"Ada","last_name":"Lovelace","username":"ada","language_code":"en"},"chat":{"id":987654321,"first_name":"Ada",` +
		`"last_name":"Lovelace","username":"ada","type":"private"},"date":1760000000,"text":"Where is order 8841, and when does it arrive?"}}`)
	parsed = update.Fields{MessageID: "4211", ConversationID: "987654321", SenderID: "123456789", Text: "Where is order 8841, and when does it arrive?"}
	large  = bytes.Repeat(telegramUpdate, 200)[:64<<10]
)

// guest is one instance, in Bulkhead or in Extism.
type guest struct {
	parse func() update.Fields
	echo  func() []byte
	close func()
}

func (g guest) checkedParse() {
	if got := g.parse(); got != parsed {
		log.Panicf("the guest read %+v", got)
	}
}

func (g guest) checkedEcho() { expect(bytes.Equal(g.echo(), large), "the echo differs") }

// loadExtism compiles the Extism guest once, for any number of instances. A timeout of 0 is none.
func loadExtism(dir string, timeoutMS uint64) (newGuest func() guest, unload func()) {
	cache := must(wazero.NewCompilationCacheWithDir(filepath.Join(dir, "extism-code")))
	compiled := must(extism.NewCompiledPlugin(ctx,
		extism.Manifest{Wasm: []extism.Wasm{extism.WasmFile{Path: guestPath(dir, "extism")}}, Timeout: timeoutMS},
		extism.PluginConfig{EnableWasi: true, RuntimeConfig: wazero.NewRuntimeConfig().WithCompilationCache(cache)}, nil))
	newGuest = func() guest {
		config := wazero.NewModuleConfig().WithSysWalltime().WithSysNanotime().WithRandSource(rand.Reader)
		plugin := must(compiled.Instance(ctx, extism.PluginInstanceConfig{ModuleConfig: config}))
		call := func(name string, input []byte) []byte {
			code, output, err := plugin.Call(name, input)
			check(err)
			expect(code == 0, "the Extism guest failed")
			return output
		}
		return guest{
			parse: func() (fields update.Fields) {
				check(json.Unmarshal(call("parse", telegramUpdate), &fields))
				return fields
			},
			echo:  func() []byte { return call("echo", large) },
			close: func() { check(plugin.Close(ctx)) },
		}
	}
	return newGuest, func() { check(compiled.Close(ctx)) }
}

// connector is the benchmark's guest in the host's sandbox.
type connector struct {
	wasm   []byte
	engine *sandbox.Engine
	module *sandbox.Module
	grant  *grant.Grant
	dialer *egress.Dialer
}

func loadConnector(dir string) *connector {
	c := &connector{wasm: must(os.ReadFile(guestPath(dir, "bulkhead")))}
	m := must(manifest.FromModule(c.wasm))
	c.engine = must(sandbox.NewEngine(sandbox.Config{CacheDir: filepath.Join(dir, "machine-code"), CompileCommand: childCommand(asCompiler).Args}))
	c.module = must(c.engine.Load(ctx, c.wasm, manifest.SandboxLimits(m)))
	c.grant = must(grant.New(m, grant.Settings{Config: map[string]any{}, Secrets: map[string]string{"token": token}}, ""))
	c.dialer = must(egress.New(egress.Config{Network: egress.LoopbackOnly()}))
	return c
}

// newGuest returns an instance whose calls take a webhook's whole path between the HTTP server and the database.
func (c *connector) newGuest() guest {
	store := &lastMessage{}
	d := driver.New(driver.Config{Grant: c.grant, Module: c.module, Transport: must(c.dialer.Transport(nil, "")), Store: store})
	call := func(query string, body []byte) []byte {
		header := http.Header{tokenHeader: {token}, "Content-Type": {"application/json"}}
		return must(d.Webhook(ctx, verify.Request{Method: http.MethodPost, Query: query, Header: header, Body: body})).Body
	}
	return guest{
		parse: func() update.Fields {
			store.Message = abi.Message{}
			call("", telegramUpdate)
			return update.Fields{MessageID: store.MessageID, ConversationID: store.ConversationID, SenderID: store.SenderID, Text: store.Text}
		},
		echo:  func() []byte { return call("echo", large) },
		close: d.Close,
	}
}

// lastMessage replaces the database, since Extism has none to compare with.
type lastMessage struct{ abi.Message }

func (s *lastMessage) Commit(_ context.Context, commit driver.Commit) error {
	s.Message = commit.Messages[0]
	return nil
}

func (*lastMessage) State(context.Context) (map[string][]byte, error) {
	return map[string][]byte{}, nil
}
func (*lastMessage) Report(driver.Report)          {}
func (*lastMessage) Log(_ slog.Level, line string) { log.Println(line) }
