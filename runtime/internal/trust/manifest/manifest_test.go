package manifest

import (
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

//go:embed testdata/bot.json
var bot string

const hello = `{"abi": 1, "id": "hello", "version": "1.0.0", "channel": {}, "webhook": {"verify": "none"}}`

func load(t *testing.T, text string) *abi.Manifest {
	t.Helper()
	m, err := FromJSON([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestAManifestSurvivesAModule(t *testing.T) {
	for _, text := range []string{hello, bot} {
		m := load(t, text)
		encoded, err := ToCBOR(m)
		if err != nil {
			t.Fatal(err)
		}
		again, err := FromModule(wasmtest.WithCustom(wasmtest.Echoing(), abi.ManifestSection, encoded))
		if err != nil || !reflect.DeepEqual(again, m) {
			t.Errorf("%s became %+v, %v", m.ID, again, err)
		}
	}
}

func TestAFileAsEditorsSaveIt(t *testing.T) {
	edit := func(old, with string) string { return strings.ReplaceAll(bot, old, with) }
	inUTF16 := testenv.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(bot))(t)
	for _, text := range []string{
		"\uFEFF" + bot, inUTF16, edit("\n", "\r\n"), edit("\n", ""), edit("  ", "\t"), "\n\n" + edit("\n", "  \n"),
		edit(`"abi": 1`, `"abi": 1.0`), edit("/", `\/`), edit("Bot", `\u0042ot`),
	} {
		if !reflect.DeepEqual(load(t, text), load(t, bot)) {
			t.Errorf("misread: %.30q", text)
		}
	}
	for text, cause := range map[string]string{
		"":                                  "is empty",
		"```json\n" + bot + "```":           "line 1, column 1",
		"// ours\n" + bot:                   "no comments",
		edit("Bot", "B\xf6t"):               "UTF-8",
		edit(`"POST"`, `"POST",`):           "trailing commas",
		edit(`"Bot"`, "“Bot”"):              "straight double quotes",
		edit(`"Bot"`, "null"):               `"name" must not be null`,
		edit(`"abi": 1`, `"abi": NaN`):      "finite numbers",
		edit(`"abi": 1`, `"abi": "1"`):      "without quotes",
		edit(`"name"`, `"id"`):              `"id" is given twice`,
		edit(`"name"`, `"remarks"`):         `"remarks" is not a known key`,
		edit(`"id": "bot"`, `"id": " bot"`): `"id" must start with a letter`,
	} {
		if _, err := FromJSON([]byte(text)); fault.Code(err) != "invalid_module" || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %s", err, cause)
		}
	}
}

func TestModulesThatAreRefused(t *testing.T) {
	with := func(wasm []byte, section string) []byte {
		return wasmtest.WithCustom(wasm, abi.ManifestSection, []byte(section))
	}
	bare := wasmtest.Echoing()
	future, err := abi.Marshal(map[string]any{"abi": 2, "a new key": true})
	if err != nil {
		t.Fatal(err)
	}
	for want, wasm := range map[string][]byte{
		"written for ABI 2, and this host runs ABI 1": with(bare, string(future)),
		"has no bulkhead.manifest section":            bare,
		"has 2 bulkhead.manifest sections":            with(with(bare, "\xa0"), "\xa0"),
		"holds JSON, not CBOR":                        with(bare, hello),
		"is not CBOR":                                 with(bare, "\xa1"),
		"must be an object":                           with(bare, ""),
		"larger than 256 KiB":                         with(bare, strings.Repeat("a", MaxSize+1)),
	} {
		if _, err := FromModule(wasm); fault.Code(err) != "invalid_module" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestEachRefusalNamesItsKey(t *testing.T) {
	const prefix, token, proof = `"path_prefix": "/bot{}"`, `"writeOnly": true`, `"equals": "hook_token"`
	for _, test := range [][3]string{
		{"abi", `"abi": 1`, `"abi": "1"`},
		{"id", `"id": "bot"`, `"id": "../bot"`},
		{"version", `"1.0.0"`, `1`},
		{"name", `"Bot"`, `"a\u0000"`},
		{"Generated", `"generated"`, `"Generated"`},
		{"generated.0", `["hook_token"]`, `["token"]`},
		{"schema", `"enum": ["poll", "webhook"]`, `"minLength": "two"`},
		{"schema", `"type": "object"`, `"allOf": [{"$ref": "#"}]`},
		{"schema.$ref", `"type": "object"`, `"$ref": "other.json"`},
		{"schema.required.0", `["token"]`, `["Token"]`},
		{"schema.properties.allowed_user_ids", `"mode": {`, `"allowed_user_ids": {`},
		{"schema.properties.mode.default", `"default": "poll"`, `"default": "push"`},
		{"schema.properties.token.default", token, token + `, "default": "x"`},
		{"schema.properties.token.writeonly", token, `"writeonly": true`},
		{"schema.properties.api_base.default", `https://api`, `https://user@api`},
		{"endpoints.api.origin", `{"config": "api_base"}`, `{}`},
		{"endpoints.api.origin.url", `{"config": "api_base"}`, `{"url": "https://*.com"}`},
		{"endpoints.api.origin.config", `{"config": "api_base"}`, `{"config": "token"}`},
		{"endpoints.api.methods", `["POST"]`, `[]`},
		{"endpoints.api.methods.0", `["POST"]`, `["CONNECT"]`},
		{"endpoints.api.path", `"paths"`, `"path"`},
		{"endpoints.api.paths.0", `"/getMe"`, `"/a/%2e%2e"`},
		{"endpoints.api.paths.0", `"/getMe"`, `"/a/*"`},
		{"endpoints.files.socket", `"methods": ["GET"]`, `"socket": "udp"`},
		{"credentials.0", prefix, prefix + `, "header": "X-Key"`},
		{"credentials.0.secret", `"secret": "token"`, `"secret": "TOKEN"`},
		{"credentials.0.secret", `"secret": "token"`, `"secret": "mode"`},
		{"credentials.0.endpoint", `"endpoint": "api"`, `"endpoint": "other"`},
		{"credentials.0.path_prefix", prefix, `"path_prefix": "/bot"`},
		{"credentials.0.header", prefix, `"header": "Host"`},
		{"credentials.0.format", prefix, `"header": "X-Key", "format": "{}\r\nA: b"`},
		{"credentials.0.line", prefix, `"line": "pass", "format": "PASS {}"`},
		{"credentials.0.oauth.client_id", prefix, `"header": "X-Key", "oauth": {"token_url": {"config": "api_base"}}`},
		{"credentials.2.request", `"request": "/setWebhook", `, ``},
		{"credentials.2.json", `"/secret_token"`, `"secret_token"`},
		{"credentials.3.host", `"hook_url"`, `"master_key"`},
		{"webhook.when.mode", `{"mode": "webhook"}`, `{"mode": "hook"}`},
		{"webhook.verify", `, "verify": {"header": "X-Secret-Token", ` + proof + `}`, ``},
		{"webhook.verify", proof, `"hmac": "token", "signed": "{bdy}"`},
		{"webhook.verify.signed", proof, `"hmac": "token", "signed": "{path}"`},
		{"webhook.verify.signed", proof, `"hmac": "token", "signed": "{body}", "timestamp": {"header": "T"}`},
		{"webhook.routes.0", `"verify"`, `"routes": [{"method": "POST", "verify": "none"}], "verify"`},
		{"channel.edit_parts", `"edit", "delete"]`, `"delete"], "edit_parts": true`},
		{"channel.rate.total", `"total": 30`, `"total": -1`},
		{"tools.endpoint", `"channel"`, `"tools": {}, "channel"`},
		{"lasting_state.1", `"channel"`, `"lasting_state": ["a", ""], "channel"`},
		{"limits.memory_mib", `"channel"`, `"limits": {"memory_mib": 513}, "channel"`},
		{"limits.webhook_kib", `"channel"`, `"limits": {"webhook_kib": 8192}, "channel"`},
	} {
		_, err := FromJSON([]byte(strings.Replace(bot, test[1], test[2], 1)))
		if f, ok := errors.AsType[*fault.Error](err); !ok || f.Field != test[0] || !strings.Contains(f.Message, test[0]) {
			t.Errorf("with %s: got %v, want a refusal of %s", test[2], err, test[0])
		}
	}
}

func TestAnyValueInAnyPlaceLoadsOrIsRefused(t *testing.T) {
	pieces := strings.Split(bot, `"`)
	values := []string{`null`, `[]`, `{}`, `[[1]]`, `{"a":{}}`, `true`, `-1`, `1e400`, `""`, `"{}"`, `"{"`, `"token"`, `"/"`}
	rapid.Check(t, func(t *rapid.T) {
		at := 2*rapid.IntRange(0, len(pieces)/2-1).Draw(t, "string") + 1
		text := strings.Join(pieces[:at], `"`) + rapid.SampledFrom(values).Draw(t, "value") + strings.Join(pieces[at+1:], `"`)
		if _, err := FromJSON([]byte(text)); err != nil && fault.Code(err) != "invalid_module" {
			t.Fatal(err)
		}
	})
}

func TestOrigins(t *testing.T) {
	for typed, want := range map[string]string{
		" HTTPS://API.Example.com.:443/v1?a=b ": "https://api.example.com", "http://[::1]:80": "http://[::1]",
		"https://bücher.example:8443": "https://xn--bcher-kva.example:8443", "https://*.example.com": "https://*.example.com",
		"example.com": "must be a URL", "wss://example.com": "must be a URL", "https://example.com:0": "needs a port",
		"https://a.*.example.com": "no valid host", "https://*.10.0.0.1": "only before a domain", "https://[fc00::1%25eth0]": "no valid host",
	} {
		if origin, err := ParseOrigin(typed, ""); origin.String() != want && !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %s, %v", typed, origin, err)
		}
	}
}
