package wasmtest

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
)

// The host's imports, for Connector.
var (
	HostCall = Import{Module: "bulkhead", Name: "call", Params: I32 + I32, Results: I32}
	HostRead = Import{Module: "bulkhead", Name: "read", Params: I32}
)

// RequestAt is where a Connector's bh_alloc puts every request. The memory
// below it is the test's own.
const RequestAt = 1 << 16

// Connector returns a module with the ABI's exports and room for a request of
// 4 MiB. The body is that of bh_call, which is the first function after the
// imports; its locals are the request's address and length, and a spare i32.
func Connector(body Code, imports ...Import) Module {
	return Module{
		Imports: imports,
		Pages:   65,
		Exports: []Export{{Name: "memory", Kind: KindMemory}},
		Funcs: []Func{
			{Name: "bh_call", Export: "bh_call", Params: I32 + I32, Results: I64, Locals: I32, Body: body},
			{Name: "bh_alloc", Export: "bh_alloc", Params: I32, Results: I32, Body: Const(RequestAt)},
		},
	}
}

// Reply pushes the result of bh_call, from code that pushes an address and a length.
func Reply(address, length Code) Code {
	extend, shiftLeft, or := Op(0xad), Op(0x86), Op(0x84)
	return Seq(address, extend, Const64(32), shiftLeft, length, extend, or)
}

// Replying returns a connector that answers every call with the same bytes.
// It has no manifest: add one with WithCustom.
func Replying(reply []byte) []byte {
	m := Connector(nil)
	address := int32(m.Pages << 16)
	m.Pages += uint32(len(reply)>>16) + 1
	m.Data = []Data{{Offset: address, Bytes: reply}}
	m.Funcs[0].Body = Reply(Const(address), Const(int32(len(reply))))
	return m.Bytes()
}

// ReplyingTo is like Replying for the op that starts with these four letters. Any other op gets an empty reply.
func ReplyingTo(op string, reply []byte) []byte {
	const opAt, emptyMap = 5, 0xa0
	load, differs, leave := Op(0x28, 0, opAt), Op(0x47), Op(0x0f)
	m := Connector(nil)
	address := int32(m.Pages << 16)
	m.Pages += uint32(len(reply)>>16) + 1
	m.Data = []Data{{Offset: address, Bytes: append([]byte{emptyMap}, reply...)}}
	m.Funcs[0].Body = Seq(
		LocalGet(0), load, Const(int32(binary.LittleEndian.Uint32([]byte(op)))), differs, If(Reply(Const(address), Const(1)), leave),
		Reply(Const(address+1), Const(int32(len(reply)))))
	return m.Bytes()
}

// Echoing returns a connector that answers with the request.
func Echoing() []byte {
	return Connector(Reply(LocalGet(0), LocalGet(1))).Bytes()
}

// Relaying returns a connector that passes the request on as a host call, and
// answers with the host's reply.
func Relaying() []byte {
	return Connector(Seq(
		LocalGet(0), LocalGet(1), Call(0), LocalSet(2),
		LocalGet(0), Call(1),
		Reply(LocalGet(0), LocalGet(2)),
	), HostCall, HostRead).Bytes()
}

// Looping returns a connector that loads, but never returns from a call.
func Looping() []byte {
	return Connector(Forever()).Bytes()
}

// WithUnknownImport returns a connector whose only fault is that it imports the named function.
func WithUnknownImport(module, name string) []byte {
	return Connector(Const64(0), Import{Module: module, Name: name}).Bytes()
}

// WithoutExport returns a connector whose only fault is that it lacks "memory", "bh_alloc" or "bh_call".
func WithoutExport(name string) []byte {
	m := Connector(Const64(0))
	if name == "memory" {
		m.Exports = nil
	}
	for i := range m.Funcs {
		if m.Funcs[i].Export == name {
			m.Funcs[i].Export = ""
		}
	}
	return m.Bytes()
}

//go:embed testdata/guest/main.go
var guestSource []byte

// GoGuest returns testdata/guest, built by the real Go compiler once per process.
func GoGuest(t testing.TB) []byte {
	t.Helper()
	wasm, err := buildGuest()
	if err != nil {
		t.Fatal(err)
	}
	return wasm
}

var buildGuest = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "wasmtest-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	source, output := filepath.Join(dir, "main.go"), filepath.Join(dir, "guest.wasm")
	if err := os.WriteFile(source, guestSource, 0o600); err != nil {
		return nil, err
	}
	build := exec.Command("go", "build", "-trimpath", "-buildmode=c-shared", "-o", output, source)
	build.Env = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm")
	if log, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the Go guest: %w\n%s", err, log)
	}
	return os.ReadFile(output)
})
