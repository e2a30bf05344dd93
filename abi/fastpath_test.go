package abi

import (
	"bytes"
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

// fill gives any field of any struct a value, so that a field which the fast path lacks is noticed.
func fill(t *rapid.T, v reflect.Value) {
	switch kind := v.Kind(); {
	case v.Type() == reflect.TypeFor[Raw]():
		values := []any{nil, 1.5, -3, "text", []any{true, []byte("x")}, map[string]any{"a": map[string]int{"b": 1 << 40}}}
		v.SetBytes(must(encoder.Marshal(rapid.SampledFrom(values).Draw(t, "raw"))))
	case kind == reflect.Struct:
		for _, field := range v.Fields() {
			if rapid.IntRange(0, 2).Draw(t, "set") == 1 {
				fill(t, field)
			}
		}
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(t, v.Index(0))
		fill(t, v.Index(1))
	case kind == reflect.Slice:
		v.SetBytes(make([]byte, rapid.SampledFrom([]int{0, 23, 24, 255, 256, 1 << 16}).Draw(t, "size")))
	case kind == reflect.Map:
		v.Set(reflect.ValueOf(rapid.MapOf(rapid.StringN(0, 3, -1), rapid.String()).Draw(t, "map")))
	case kind == reflect.String:
		v.SetString(string(rapid.SliceOf(rapid.Byte()).Draw(t, "text")))
	case kind == reflect.Bool:
		v.SetBool(rapid.Bool().Draw(t, "flag"))
	default:
		v.SetInt(rapid.Int64().Draw(t, "number"))
	}
}

func agreesWithLibrary[T any](t *testing.T) {
	fastReads := 0
	rapid.Check(t, func(t *rapid.T) {
		var value T
		fill(t, reflect.ValueOf(&value).Elem())
		data := must(encoder.Marshal(value))
		if got := must(Append([]byte("before"), value)); !bytes.Equal(got, append([]byte("before"), data...)) {
			t.Fatalf("wrote %.200x; the library writes %.200x", got, data)
		}
		// The first round reads the data intact, and each later round damages one more byte.
		for range 8 {
			var got, want T
			c := coder{reading: true, data: data}
			if err := decoder.Unmarshal(data, &want); c.read(&got) {
				if fastReads++; err != nil || !reflect.DeepEqual(got, want) {
					t.Fatalf("read %.200x as %.200v; the library gives %.200v, %v", data, got, want, err)
				}
			} else if !reflect.ValueOf(got).IsZero() {
				t.Fatalf("a fallback left %.200v behind", got)
			}
			at := rapid.IntRange(0, len(data)-1).Draw(t, "at")
			if data[at] = rapid.Byte().Draw(t, "damage"); rapid.IntRange(0, 7).Draw(t, "cut") == 3 {
				data = data[:at+1]
			}
		}
	})
	if fastReads == 0 {
		t.Error("the fast path was never used")
	}
}

func TestTheShortcutAgreesWithTheLibrary(t *testing.T) {
	t.Run("call", agreesWithLibrary[Call])
	t.Run("reply", agreesWithLibrary[Reply])
	t.Run("webhook", agreesWithLibrary[WebhookRequest])
	t.Run("message", agreesWithLibrary[Message])
	t.Run("response", agreesWithLibrary[Response])
}

func TestOnlyBorrowSharesItsInput(t *testing.T) {
	data := must(Marshal(Call{Op: OpOpen, Args: Raw{1}}))
	var copied, borrowed Call
	if Unmarshal(data, &copied) != nil || Borrow(data, &borrowed) != nil {
		t.Fatal("it cannot be read")
	}
	if clear(data); copied.Args[0] != 1 || borrowed.Args[0] != 0 || borrowed.Op != OpOpen {
		t.Errorf("copied %v, borrowed %v", copied, borrowed)
	}
}
