package hosttest

import (
	"encoding/binary"

	w "github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
)

// CrashingAfterOpen returns a module that opens, and traps on every other op. It has no manifest: see Pack.
func CrashingAfterOpen() []byte {
	// The op's name starts at the envelope's sixth byte.
	otherOp := w.Seq(w.LocalGet(0), w.Const(5), w.Add, w.Load, w.Const(int32(binary.LittleEndian.Uint32([]byte("open")))), w.Sub)
	guest := w.Connector(w.Seq(otherOp, w.If(w.Unreachable), w.Reply(w.Const(0), w.Const(1))))
	guest.Data = []w.Data{{Bytes: []byte{0xa0}}}
	return guest.Bytes()
}
