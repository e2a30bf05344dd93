package sandbox

import (
	"errors"
	"testing"
	"time"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

func changed(change func(*w.Module)) []byte {
	m := w.Connector(noReply)
	change(&m)
	return m.Bytes()
}

func TestBadUploadsNeverReachTheCompiler(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{CompileCommand: []string{"/no/such/compiler"}, MemoryBudget: 32 << 20})
	for want, wasm := range map[string][]byte{
		"text format":                      []byte("(module)"),
		"component":                        []byte("\x00asm\x0d\x00\x01\x00"),
		"over the limit of 32 MiB":         w.WithCustom(w.Echoing(), "padding", make([]byte, maxModuleSize)),
		`imports "env.system"`:             w.WithUnknownImport("env", "system"),
		`imports "bulkhead.secret"`:        w.WithUnknownImport("bulkhead", "secret"),
		`imports "a\n\x1b.b"`:              w.WithUnknownImport("a\n\x1b", "b"),
		"reserved for the host":            w.WithUnknownImport("bulkhead:meter", "yield"),
		"must have (i32, i32) -> (i32)":    w.WithUnknownImport("bulkhead", "call"),
		`"wasi_snapshot_preview1.fd_read"`: w.WithUnknownImport("wasi_snapshot_preview1", "fd_read"),
		`memory as "memory"`:               w.WithoutExport("memory"),
		`function "bh_alloc"`:              w.WithoutExport("bh_alloc"),
		`function "bh_call"`:               w.WithoutExport("bh_call"),
		"must have (i32, i32) -> (i64)":    changed(func(m *w.Module) { m.Funcs[0].Results = w.I32 }),
		"-buildmode=c-shared":              changed(func(m *w.Module) { m.Funcs = append(m.Funcs, w.Func{Export: "_start"}) }),
		"65 MiB of memory, over its limit": changed(func(m *w.Module) { m.Pages = 65 * 16 }),
		"has 32 MiB for all connectors":    changed(func(m *w.Module) { m.Pages = 33 * 16 }),
		"global 0 does not exist":          w.Connector(w.Forever(w.Const(1000), w.GlobalSet(0))).Bytes(),
	} {
		_, err := e.Load(t.Context(), wasm, Limits{})
		wantError[*InvalidError](t, err, want)
	}
}

func TestAModuleMustStart(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	for _, c := range []struct {
		body    w.Code
		imports []w.Import
		want    string
	}{
		{w.Unreachable, nil, "failed to start: the connector crashed"},
		{w.Forever(), nil, "limit of 300ms of execution time"},
		{sleepForYears, []w.Import{pollOneoff}, "limit of 300ms of execution time"},
		{w.Seq(w.Const(2000), w.MemoryGrow, w.Drop), nil, "limit of 64 MiB of memory"},
		{w.Seq(w.Const(0, 0), w.Call(0), w.Drop), []w.Import{w.HostCall}, "made a host call"},
		{w.Seq(w.Const(2, 200, 1, 16), w.Call(0), w.Unreachable), []w.Import{fdWrite}, `it printed "no luck"`},
	} {
		limits := generous
		if c.want == "limit of 300ms of execution time" {
			limits.Execution = 300 * time.Millisecond
		}
		for _, export := range []string{"_initialize", ""} {
			m := w.Connector(noReply, c.imports...)
			m.Data = []w.Data{{Offset: 200, Bytes: []byte("\xd0\x00\x00\x00\x07\x00\x00\x00no luck")}}
			m.Funcs = append(m.Funcs, w.Func{Export: export, Body: c.body})
			if export == "" {
				m.Start = new(uint32(len(c.imports) + 2))
			}
			_, err := e.Load(t.Context(), m.Bytes(), limits)
			wantError[*InvalidError](t, err, c.want)
		}
	}
	_, err := e.Load(t.Context(), changed(func(m *w.Module) { m.Data = []w.Data{{Offset: 1 << 30, Bytes: []byte("x")}} }), generous)
	wantError[*InvalidError](t, err, "out of bounds")
}

func TestUnusualModulesRun(t *testing.T) {
	t.Parallel()
	e := newEngine(t, Config{})
	wantReply(t, load(t, e, w.Replying([]byte("fixed")), generous).NewPool(nil), "anything", nil, "fixed")

	noMemoryYet := w.Connector(w.Reply(w.LocalGet(0), w.LocalGet(1)))
	noMemoryYet.Pages = 0
	noMemoryYet.Funcs[1].Body = w.Seq(w.Const(1), w.MemoryGrow)
	wantReply(t, load(t, e, noMemoryYet.Bytes(), generous).NewPool(nil), "grown", nil, "grown")

	// Its reply is the error number of a call that names a file.
	unlink := w.Connector(w.Seq(w.Const(0, 3, 0, 1<<20), w.Call(0), w.Store, w.Reply(w.Const(0), w.Const(1))), wasiImport("path_unlink_file", 3))
	wantReply(t, load(t, e, unlink.Bytes(), generous).NewPool(nil), "", nil, string(rune(errnoBadFile)))
}

func TestLoadAfterClose(t *testing.T) {
	e := newEngine(t, Config{})
	e.Close()
	if _, err := e.Load(t.Context(), w.Echoing(), Limits{}); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
}
