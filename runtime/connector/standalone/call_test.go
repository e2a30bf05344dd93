package standalone

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const (
	token           = "a-token-for-these-tests"
	channelManifest = `{"abi": 1, "id": "chat", "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"},
		"schema": {"properties": {"api_base": {"type": "string"}, "port": {"type": "integer"}, "token": {"type": "string", "writeOnly": true}}},
		"endpoints": {"api": {"origin": {"config": "api_base"}, "methods": ["GET"], "paths": ["/allowed"]}, "line": {"origin": {"url": "tls://localhost:1"}, "socket": "lines"}},
		"credentials": [{"secret": "token", "endpoint": "api", "query": "key"}]}`
)

// callChannel returns the report as JSON.
func callChannel(t *testing.T, wasm []byte, settingsJSON, input string, offline bool) (string, error) {
	t.Helper()
	m := &Module{Manifest: testenv.Must(manifest.FromJSON([]byte(channelManifest)))(t), compiled: load(t, wasm)}
	settings := testenv.Must(ParseSettings([]byte(settingsJSON)))(t)
	settings.network, settings.Offline = egress.LoopbackOnly(), offline
	report, err := m.Call(t.Context(), settings, testenv.Must(ParseInput([]byte(input)))(t), Caller{})
	return string(testenv.Must(json.Marshal(report))(t)), err
}

func wantText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s is missing from %s", want, text)
		}
	}
}

func withEffect(op abi.Op, args any) []byte {
	return wasmtest.Replying(encode(abi.Reply{Effects: []abi.Call{{Op: op, Args: encode(args)}}}))
}

func TestARequestLeavesOnlyWhereAHostWouldLetIt(t *testing.T) {
	var arrived atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if arrived.Add(1); r.URL.Query().Get("key") != token {
			t.Errorf("the request has no credential: %s", r.URL)
		}
	}))
	defer server.Close()
	get := func(path string) abi.Request { return abi.Request{Target: abi.Target{Endpoint: "api", Path: path}} }
	closed := `{"config": {"api_base": "` + server.URL + `", "allowed_user_ids": ["ada"]}, "secrets": {"token": "` + token + `"}`
	open := closed + `, "allow_private": ["` + server.Listener.Addr().String() + `"]}`
	for name, c := range map[string]struct {
		wasm           []byte
		settings, want string
		offline        bool
		arrive         int64
	}{
		"allowed":        {askingFirst(abi.OpHTTP, get("/allowed"), abi.Reply{}), open, `"path":"/allowed"},"left":true,"status":200`, false, 1},
		"offline":        {askingFirst(abi.OpHTTP, get("/allowed"), abi.Reply{}), open, `"left":false,"error":"cannot connect: the call is offline"`, true, 0},
		"private":        {askingFirst(abi.OpHTTP, get("/allowed"), abi.Reply{}), closed + "}", "is a private address", false, 0},
		"undeclared":     {askingFirst(abi.OpHTTP, get("/other"), abi.Reply{}), open, `"path":"/other"},"left":false,"error"`, false, 0},
		"with a secret":  {askingFirst(abi.OpHTTP, get("/allowed/"+token), abi.Reply{}), open, "holds one of this connection's secrets", false, 0},
		"only an effect": {withEffect(abi.OpFetch, abi.Fetch{ID: "poll", Request: get("/allowed")}), open, `"effects":[{"op":"fetch"`, false, 0},
	} {
		report, err := callChannel(t, c.wasm, c.settings, `{"op": "open"}`, c.offline)
		if got := arrived.Swap(0); err != nil || got != c.arrive || strings.Contains(report, token) {
			t.Errorf("%s: %d requests arrived, with %v and %s", name, got, err, report)
		}
		wantText(t, report, c.want)
	}
}

func TestEffectsAreCheckedAsAHostChecksThem(t *testing.T) {
	line := func(text string) []byte { return withEffect(abi.OpSocketWrite, abi.SocketWrite{Data: []byte(text)}) }
	for _, c := range []struct {
		wasm              []byte
		input, code, want string
	}{
		{line("PONG"), `{"op": "socket", "args": {"data": "PING"}}`, "", `{"op":"socket.write","args":{"data":"PONG"}}`},
		{line("hi"), `{"op": "send", "args": {"part": {"text": "hi"}}}`, "", `"outcome":"sent"`},
		{line("two\nlines"), `{"op": "socket"}`, "connector_crashed", "must not hold CR"},
		{line("NICK"), `{"op": "open"}`, "connector_crashed", "no socket is open"},
		{withEffect(abi.OpStateSet, abi.StateEntry{Value: []byte{0xff}}), `{"op": "timer"}`, "", `"value":{"base64":"/w=="}`},
		{withEffect(abi.OpStateSet, abi.StateEntry{}), `{"op": "webhook"}`, "connector_crashed", "not allowed during webhook"},
		{wasmtest.Replying(encode(abi.Reply{OK: encode("words")})), `{"op": "render"}`, "connector_crashed", "the result of render"},
		{wasmtest.Replying(encode(abi.Reply{Err: &abi.Error{Message: "gone", Permanent: true}})), `{"op": "action"}`, "connector_failed", `"outcome":"failed"`},
		{wasmtest.Replying(nil), `{"op": "tools"}`, "unsupported", `has no "tools"`},
	} {
		report, err := callChannel(t, c.wasm, "{}", c.input, true)
		if fault.Code(err) != c.code {
			t.Errorf("%s: got %v, want the code %q", c.input, err, c.code)
		} else if err != nil {
			report += err.Error()
		}
		wantText(t, report, c.want)
	}
}

// returningArgs is a module whose result is the arguments that it got: it turns {op, args} into {op, ok}.
func returningArgs(op abi.Op) []byte {
	keyAt := int32(len(encode(abi.Call{Op: op})))
	store8 := func(offset int32, value byte) wasmtest.Code {
		return wasmtest.Seq(wasmtest.Const(wasmtest.RequestAt+offset), wasmtest.Const(int32(value)), wasmtest.Op(0x3a, 0, 0))
	}
	// The five bytes of the key "args" become "ok" with a length of two bytes.
	var body wasmtest.Code
	for i, value := range []byte("\x79\x00\x02ok") {
		body = wasmtest.Seq(body, store8(keyAt+int32(i), value))
	}
	return wasmtest.Connector(wasmtest.Seq(body, wasmtest.Reply(wasmtest.LocalGet(0), wasmtest.LocalGet(1)))).Bytes()
}

func TestAnInputReachesTheGuestFromJSONAndFromCBOR(t *testing.T) {
	envelope := encode(abi.Call{Op: abi.OpWebhook, Args: encode(map[string]any{"body": []byte{0xff, 0}, "a_later_key": 1})})
	for input, want := range map[string]string{
		string(envelope): `{"a_later_key":1,"body":{"base64":"/wA="}}`,
		`{"op": "webhook", "args": {"body": {"base64": "/wA="}, "headers": null}}`:                    `"body":{"base64":"/wA="},"headers":{},"method":"POST"`,
		"\uFEFF" + `{"args": {"body": "é", "headers": {"X-A": "1", "Cookie": "b"}}, "op": "webhook"}`: `"body":"é","headers":{"x-a":"1"}`,
	} {
		report, err := callChannel(t, returningArgs(abi.OpWebhook), "{}", input, true)
		testenv.Check(t, err)
		wantText(t, report, want)
	}
	for input, want := range map[string]string{
		"":                                     "empty",
		string(envelope[:9]):                   "not a whole CBOR envelope",
		`{"op": "sned"}`:                       `no op "sned"; choose one of action, attachment`,
		`{"op": "open",}`:                      "trailing commas",
		`{"op": "open", "args": []}`:           "must be a JSON object",
		`{"op": "send", "args": {"txt": "a"}}`: `"txt" is not a key of the arguments of send`,
		`{"op": "webhook", "args": {"body": {"a": 1}}}`: `"body" must be a string`,
	} {
		if _, err := ParseInput([]byte(input)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", input, err, want)
		}
	}
}

func TestTheGuestFindsTheStateThatWasGiven(t *testing.T) {
	for key, want := range map[abi.StateKey]string{{Key: "cursor"}: "durable", {Key: "cursor", Volatile: true}: "passing"} {
		// The module passes the host's reply to state.get on as its own.
		call := encode(abi.Call{Op: abi.OpStateGet, Args: encode(key)})
		m := wasmtest.Connector(wasmtest.Seq(
			wasmtest.Const(0), wasmtest.Const(int32(len(call))), wasmtest.Call(0), wasmtest.LocalSet(2),
			wasmtest.LocalGet(0), wasmtest.Call(1), wasmtest.Reply(wasmtest.LocalGet(0), wasmtest.LocalGet(2))), wasmtest.HostCall, wasmtest.HostRead)
		m.Data = []wasmtest.Data{{Bytes: call}}
		report, err := callChannel(t, m.Bytes(), `{"state": {"cursor": "durable"}, "volatile": {"cursor": "passing"}}`, `{"op": "timer"}`, true)
		testenv.Check(t, err)
		wantText(t, report, `"value":"`+want+`"`)
	}
}

func TestATypedSettingIsTextUnlessItsSchemaSaysOtherwise(t *testing.T) {
	m := &Module{Manifest: testenv.Must(manifest.FromJSON([]byte(channelManifest)))(t)}
	for _, c := range [][3]string{{"api_base", "12", `"12"`}, {"port", "12", "12"}, {"port", "twelve", `"twelve"`}} {
		if got := string(m.SettingValue(c[0], c[1])); got != c[2] {
			t.Errorf("%s=%s became %s", c[0], c[1], got)
		}
	}
}
