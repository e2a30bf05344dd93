package sdk

import "github.com/bulkhead-host/bulkhead/abi"

// State is the connection's durable or volatile key-value store. Only Open, Fetched, Socket, Stream and Timer may
// write to it. Any handler may read durable state; Webhook, Attachment, Tools and Invoke cannot see volatile state. A value
// is encoded by its json tags. [Entry] gives a key a type.
type State struct {
	call     *Call
	volatile bool
}

// State returns the durable store, for cursors and the like. Its writes commit together with the call's messages.
func (c *Call) State() State { return State{call: c} }

// Volatile returns the store that is cleared when the attempt ends. Writing to it costs no database commit.
func (c *Call) Volatile() State { return State{call: c, volatile: true} }

// Get decodes an entry into v and reports whether there is one. If the entry
// cannot be read, the whole call fails.
func (s State) Get(key string, v any) bool {
	name := abi.StateKey{Key: key, Volatile: s.volatile}
	value, written := s.call.written[name]
	entry := abi.StateValue{Found: value != nil, Value: value}
	if !written {
		s.call.fail(s.call.callHost(abi.OpStateGet, name, &entry))
	}
	s.call.fail(abi.Unmarshal(entry.Value, v))
	return entry.Found
}

// Set writes an entry.
func (s State) Set(key string, v any) {
	value, err := abi.Marshal(v)
	s.call.fail(err)
	s.call.effect(abi.OpStateSet, abi.StateEntry{StateKey: s.recordWrite(key, value), Value: value})
}

// Delete removes an entry, if there is one.
func (s State) Delete(key string) { s.call.effect(abi.OpStateDelete, s.recordWrite(key, nil)) }

func (s State) recordWrite(key string, value abi.Bytes) abi.StateKey {
	name := abi.StateKey{Key: key, Volatile: s.volatile}
	if s.call.written == nil {
		s.call.written = map[abi.StateKey]abi.Bytes{}
	}
	s.call.written[name] = value
	return name
}

// Entry is a key of [State] with the type of its value. Declare each one once:
//
//	var cursor = sdk.Entry[int64]{Key: "cursor"}
//
//	cursor.Set(c, cursor.Get(c)+1)
type Entry[T any] struct {
	// Key names the entry, in at most MaxID bytes.
	Key string
	// Volatile puts the entry in Call.Volatile, and not in Call.State.
	Volatile bool
}

// Get returns the value, or the zero value if there is none.
func (e Entry[T]) Get(c *Call) T {
	value, _ := e.Lookup(c)
	return value
}

// Lookup returns the value, and reports whether there is one.
func (e Entry[T]) Lookup(c *Call) (value T, found bool) {
	found = State{c, e.Volatile}.Get(e.Key, &value)
	return value, found
}

// Set writes the value.
func (e Entry[T]) Set(c *Call, value T) { State{c, e.Volatile}.Set(e.Key, value) }

// Delete removes the value, if there is one.
func (e Entry[T]) Delete(c *Call) { State{c, e.Volatile}.Delete(e.Key) }
