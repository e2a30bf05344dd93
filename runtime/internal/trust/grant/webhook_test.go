package grant

import (
	"crypto/ed25519"
	"encoding/hex"
	"net/http"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestEachRouteTakesOnlyItsOwnProof(t *testing.T) {
	m := testenv.Must(manifest.FromJSON([]byte(`{
		"abi": 1, "id": "hooks", "version": "1", "channel": {},
		"schema": {"properties": {"public_key": {"type": "string"}, "token": {"type": "string", "writeOnly": true}}},
		"webhook": {
			"verify": {"ed25519": "public_key", "header": "Signature", "signed": "{body}"},
			"routes": [{"method": "GET", "path": "/check", "verify": {"equals": "token", "query": "token"}}]}}`)))(t)
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	config := map[string]any{"public_key": hex.EncodeToString(key.Public().(ed25519.PublicKey)) + "\n"}
	set := testenv.Must(New(m, Settings{Config: config, Secrets: map[string]string{"token": "sesame"}}, ""))(t)
	unset := testenv.Must(New(m, Settings{}, ""))(t)
	signature := hex.EncodeToString(ed25519.Sign(key, []byte("hello")))
	for _, test := range []struct {
		grant                                *Grant
		method, path, query, signature, want string
	}{
		{set, "POST", "", "", signature, ""},
		{set, "GET", "/check", "token=sesame", "", ""},
		{set, "POST", "", "token=sesame", "", "unauthorized"},
		{set, "GET", "/check", "", signature, "unauthorized"},
		{set, "GET", "", "token=sesame", signature, "not_found"},
		{unset, "POST", "", "", signature, "unauthorized"},
		{unset, "GET", "/check", "token=", "", "unauthorized"},
	} {
		r := verify.Request{Method: test.method, Path: test.path, Query: test.query, Header: http.Header{"Signature": {test.signature}}, Body: []byte("hello")}
		err := test.grant.Verify(&r)
		if fault.Code(err) != test.want || err == nil && r.Query+r.Header.Get("Signature") != "" {
			t.Errorf("%+v: %v, leaving %+v", test, err, r)
		}
	}
}
