package verify

import (
	"flag"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/bulkhead-host/bulkhead/abi"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

type vector struct {
	proof   abi.Proof
	secret  string
	seconds int64
	header  http.Header
	body    string
}

var standard = abi.Signature{
	Header: "Webhook-Signature", Separator: " ", Prefix: "v1,", Encoding: abi.Base64, KeyPrefix: "whsec_", KeyEncoding: abi.Base64,
	Signed: "{header:Webhook-Id}.{timestamp}.{body}", Timestamp: &abi.Timestamp{Header: "Webhook-Timestamp"},
}

// The first three are the examples that their platforms publish. The last was made from the seed 00 01 .. 1f.
var vectors = map[string]vector{
	"Standard Webhooks": {
		abi.Proof{HMAC: "key", Signature: standard}, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", 1614265330,
		http.Header{
			"Webhook-Id": {"msg_p5jXN8AQM9LWM0D4loKWxJek"}, "Webhook-Timestamp": {"1614265330"},
			"Webhook-Signature": {"v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="},
		},
		`{"test": 2432232314}`,
	},
	"GitHub": {
		abi.Proof{HMAC: "key", Signature: abi.Signature{Header: "X-Hub-Signature-256", Prefix: "sha256=", Signed: "{body}"}},
		"It's a Secret to Everybody", 0,
		http.Header{"X-Hub-Signature-256": {"sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"}},
		"Hello, World!",
	},
	"Slack": {
		abi.Proof{HMAC: "key", Signature: abi.Signature{
			Header: "X-Slack-Signature", Prefix: "v0=", Signed: "v0:{timestamp}:{body}", Timestamp: &abi.Timestamp{Header: "X-Slack-Request-Timestamp"},
		}},
		"8f742231b10e8888abcd99yyyzzz85a5", 1531420618,
		http.Header{
			"X-Slack-Request-Timestamp": {"1531420618"},
			"X-Slack-Signature":         {"v0=a2114d57b48eac39b9ad189dd8316235a7b4a8d21a10bd27519666489c69b503"},
		},
		"token=xyzz0WbapA4vBCDEFasx0q6G&team_id=T1DC2JH3J&team_domain=testteamnow&channel_id=G8PSS9T3V&channel_name=foobar" +
			"&user_id=U2CERLKJA&user_name=roadrunner&command=%2Fwebhook-collect&text=" +
			"&response_url=https%3A%2F%2Fhooks.slack.com%2Fcommands%2FT1DC2JH3J%2F397700885554%2F96rGlfmibIGlgcZRskXaIFfN" +
			"&trigger_id=398738663015.47445629121.803a0bc887a14d10d2c447fce8b6703c",
	},
	"Ed25519": {
		abi.Proof{Ed25519: "key", Signature: abi.Signature{
			Header: "X-Signature-Ed25519", Signed: "{timestamp}{body}", Timestamp: &abi.Timestamp{Header: "X-Signature-Timestamp"},
		}},
		"03a107bff3ce10be1d70dd18e74bc09967e4d6309ba50d5f1ddc8664125531b8", 1700000000,
		http.Header{
			"X-Signature-Timestamp": {"1700000000"},
			"X-Signature-Ed25519": {"c1098e97d711377f30225d53d94b89d43537f92e5b3afaddc590781b1f9f9d4b" +
				"2eeab335d370be3b9a090bc61a85b86448bc140dcd195f1569c2bff181257607"},
		},
		`{"type":1}`,
	},
}

func (v vector) verify() error {
	return Verify(v.proof, v.secret, Request{Header: v.header, Body: []byte(v.body)}, time.Unix(v.seconds, 0))
}

func TestVectorsVerifyOnlyAsTheyAre(t *testing.T) {
	changes := map[string]func(*vector){
		"another body": func(v *vector) { v.body += "\n" },
		"another key":  func(v *vector) { v.secret = v.secret[:10] + "00" + v.secret[12:] },
		"no key":       func(v *vector) { v.secret = "" },
		"no proof":     func(v *vector) { Strip(v.proof, &Request{Header: v.header}) },
		"a cut proof":  func(v *vector) { v.header.Set(v.proof.Header, v.header.Get(v.proof.Header)[:23]) },
	}
	for name, original := range vectors {
		if err := Check(original.proof.Signature); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if err := original.verify(); err != nil {
			t.Errorf("%s: %v", name, err)
		}
		for what, change := range changes {
			v := original
			v.header = v.header.Clone()
			if change(&v); v.verify() == nil {
				t.Errorf("%s passes with %s", name, what)
			}
		}
	}
}

func TestTheWindowIsFiveMinutesEitherWay(t *testing.T) {
	for offset, passes := range map[int64]bool{-301: false, -300: true, 300: true, 301: false} {
		v := vectors["Slack"]
		if v.seconds += offset; (v.verify() == nil) != passes {
			t.Errorf("%d s off: %v", offset, v.verify())
		}
	}
}

func TestAnyOfTheFirstSignaturesPasses(t *testing.T) {
	for others, passes := range map[int]bool{1: true, maxSignatures - 1: true, maxSignatures: false} {
		v := vectors["Standard Webhooks"]
		v.header = v.header.Clone()
		v.header.Set(standard.Header, "v1a,b3RoZXI= "+strings.Repeat("v1,b2xk ", others)+v.header.Get(standard.Header))
		if (v.verify() == nil) != passes {
			t.Errorf("after %d others: %v", others, v.verify())
		}
	}
}

func TestTokens(t *testing.T) {
	inHeader := abi.Proof{Equals: "key", Signature: abi.Signature{Header: "Authorization", Prefix: "Bearer "}}
	for given, passes := range map[string]bool{"Bearer open sesame": true, "open sesame": false, "Bearer open": false, "": false} {
		if err := Verify(inHeader, "open sesame", Request{Header: http.Header{"Authorization": {given}}}, time.Time{}); (err == nil) != passes {
			t.Errorf("%q: %v", given, err)
		}
	}
	inQuery, r := abi.Proof{Equals: "key", Query: "token"}, Request{Query: "a=1&token=open+sesame&%74oken=again&b=%zz"}
	if err := Verify(inQuery, "open sesame", r, time.Time{}); err != nil {
		t.Error(err)
	}
	if Strip(inQuery, &r); r.Query != "a=1&b=%zz" {
		t.Errorf("the guest would get %q", r.Query)
	}
	if Verify(inQuery, "", r, time.Time{}) == nil {
		t.Error("an absent token matches an empty secret")
	}
}

func TestASignatureCoversEveryListedPart(t *testing.T) {
	proof := abi.Proof{HMAC: "key", Signature: abi.Signature{
		Header: "Signature", Separator: ",", Prefix: "v1=", Timestamp: &abi.Timestamp{Header: "Signature", Prefix: "t="},
		Signed: "{timestamp}\n{method}\n{path}\n{query}\n{header:Id}\n{body_sha256}",
	}}
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(rapid.String(), 5, 5).Draw(t, "parts")
		request := func(parts []string, signature string) Request {
			return Request{Method: parts[0], Path: parts[1], Query: parts[2], Header: http.Header{"Id": {parts[3]}, "Signature": {signature}}, Body: []byte(parts[4])}
		}
		now, signed := time.Unix(rapid.Int64Range(0, 1<<40).Draw(t, "time"), 0), request(parts, "")
		if err := Sign(proof.Signature, "secret", signed, now); err != nil {
			t.Fatal(err)
		}
		if err := Verify(proof, "secret", signed, now); err != nil {
			t.Fatal(err)
		}
		changed := slices.Clone(parts)
		changed[rapid.IntRange(0, 4).Draw(t, "part")] += "x"
		if Verify(proof, "secret", request(changed, signed.Header.Get("Signature")), now) == nil {
			t.Fatal("a changed request passes")
		}
	})
}
