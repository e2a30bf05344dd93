package sandbox

import (
	"reflect"

	"github.com/tetratelabs/wazero/api"
)

// wazero doubles a guest's call stack on Go's heap until it passes 50 MB, and
// keeps it for the next call. Unwatched, every instance could hold that much
// outside the budget.
const (
	// maxStack is at least 8 MiB of frames, whichever way the doubling falls.
	maxStack = 16 << 20
	// stackAllowance is not worth charging to the budget.
	stackAllowance = 256 << 10
)

var errStack = guestError("the connector overflowed its stack")

// nativeStack is the field in which wazero keeps a function's stack. It has no
// API for the size, so a test holds this to the version in use.
type nativeStack struct {
	field reflect.Value
}

func stackOf(function api.Function) nativeStack {
	return nativeStack{reflect.ValueOf(function).Elem().FieldByName("stack")}
}

func (in *instance) stackSize() int64 {
	var size int64
	for _, stack := range in.stacks {
		size += int64(stack.field.Len())
	}
	return size
}

func (in *instance) checkStack() {
	size := in.stackSize()
	if size > maxStack {
		in.abort(errStack)
	}
	if more := size - in.stackCharged; more > stackAllowance {
		in.stackCharged = size
		in.grow(more)
	}
}
