package host_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(hosttest.Main(m)) }

type object = hosttest.Object

// module packs a tiny module with a manifest that has an unsigned webhook, and any further keys.
func module(t *testing.T, wasm []byte, id, more string) []byte {
	text := fmt.Sprintf(`{"abi": 1, "id": %q, "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"} %s}`, id, more)
	return testenv.Must(pack.Pack(wasm, testenv.Must(manifest.FromJSON([]byte(text)))(t)))(t)
}

// asVersion gives a module another version.
func asVersion(t *testing.T, version string, wasm []byte) []byte {
	m := testenv.Must(pack.Inspect(wasm))(t)
	m.Version = version
	return testenv.Must(pack.Pack(wasm, m))(t)
}

// quiet is a module that answers every call with success and no effect.
func quiet(t *testing.T, id, more string) []byte {
	return module(t, wasmtest.Replying([]byte{0xa0}), id, more)
}

func effect(t *testing.T, op abi.Op, args any) abi.Call {
	return abi.Call{Op: op, Args: testenv.Must(abi.Marshal(args))(t)}
}

// emitting is a module that answers every call by emitting these messages.
func emitting(t *testing.T, id string, messages ...abi.Message) []byte {
	var reply abi.Reply
	for _, message := range messages {
		reply.Effects = append(reply.Effects, effect(t, abi.OpEmit, message))
	}
	return module(t, wasmtest.Replying(testenv.Must(abi.Marshal(reply))(t)), id, "")
}

func say(conversation, sender, text string) object {
	return object{"conversation_id": conversation, "sender_id": sender, "text": text}
}

func strs(result gjson.Result) []string {
	list := []string{}
	for _, item := range result.Array() {
		list = append(list, item.String())
	}
	return list
}

func equal(t testing.TB, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

// receiver is the reply URL of a webhook connection.
type receiver struct {
	*httptest.Server
	mu     sync.Mutex
	bodies []gjson.Result
}

// newReceiver records each body, and then lets answer, which may be nil, write the response.
func newReceiver(t testing.TB, answer func(w http.ResponseWriter, body gjson.Result)) *receiver {
	r := &receiver{}
	r.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		data, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		r.bodies = append(r.bodies, gjson.ParseBytes(data))
		r.mu.Unlock()
		if answer != nil {
			answer(w, gjson.ParseBytes(data))
		}
	}))
	t.Cleanup(r.Close)
	return r
}

// texts returns what was sent to one conversation.
func (r *receiver) texts(conversation string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	texts := []string{}
	for _, body := range r.bodies {
		if body.Get("conversation_id").String() == conversation {
			texts = append(texts, body.Get("text").String())
		}
	}
	return texts
}

func (r *receiver) wait(t testing.TB, conversation string, count int) []string {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%d replies reach %s", count, conversation), func() bool { return len(r.texts(conversation)) >= count })
	return r.texts(conversation)
}
