package pack

import (
	"bytes"
	"crypto/ed25519"
	"slices"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/wasmtest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func newKey(t *testing.T) (PublicKey, ed25519.PrivateKey) {
	public, private, err := GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	return public, testenv.Must(ParsePrivateKey(private))(t)
}

func TestASignatureCoversEveryByte(t *testing.T) {
	public, private := newKey(t)
	signed := testenv.Must(Sign(testenv.Must(Pack(wasmtest.Echoing(), bot(t)))(t), private))(t)
	if got := testenv.Must(Signer(signed))(t); got != public {
		t.Fatalf("signed by %q, want %q", got, public)
	}
	for i := range signed {
		changed := slices.Clone(signed)
		changed[i] ^= 1 << (i % 8)
		if got, err := Signer(changed); err == nil && got != "" {
			t.Errorf("with byte %d changed, it still passes as signed by %s", i, got)
		}
	}
	last := signed[len(testenv.Must(removeSections(signed, signatureSection))(t)):]
	for name, changed := range map[string][]byte{
		"a later section":     wasmtest.WithCustom(slices.Clone(signed), "more", nil),
		"the signature twice": slices.Concat(signed, last),
		"a longer size":       slices.Concat(signed[:len(signed)-len(last)], []byte{0, last[1] | 0x80, 0}, last[2:]),
		"a short signature":   wasmtest.WithCustom(wasmtest.Echoing(), signatureSection, []byte("short")),
	} {
		if _, err := Signer(changed); fault.Code(err) != "bad_signature" {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestSigningReplacesAndPackingDropsASignature(t *testing.T) {
	_, first := newKey(t)
	public, second := newKey(t)
	unsigned := testenv.Must(Pack(wasmtest.Echoing(), bot(t)))(t)
	signed := testenv.Must(Sign(testenv.Must(Sign(unsigned, first))(t), second))(t)
	if testenv.Must(Signer(signed))(t) != public || !bytes.Equal(testenv.Must(Pack(signed, bot(t)))(t), unsigned) || testenv.Must(Signer(unsigned))(t) != "" {
		t.Errorf("got %q", signed)
	}
	if _, err := Sign(wasmtest.Echoing(), first); fault.Code(err) != "invalid_module" {
		t.Errorf("a module with no manifest: %v", err)
	}
}

func TestKeysAsPeoplePasteThem(t *testing.T) {
	public, private, err := GenerateKey()
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"\ufeff " + string(public) + "\r\n", strings.TrimRight(string(public), "=")} {
		if got, err := ParsePublicKey(text); got != public {
			t.Errorf("%q: %q, %v", text, got, err)
		}
	}
	for text, cause := range map[string]string{string(private): "private key", string(public[:30]): "44 more", "": "44 more"} {
		if _, err := ParsePublicKey(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: %v", text, err)
		}
	}
	testenv.Must(ParsePrivateKey(append([]byte("\ufeff"), bytes.ReplaceAll(private, []byte("\n"), []byte("\r\n"))...)))(t)
	if _, err := ParsePrivateKey([]byte(public)); err == nil {
		t.Error("a public key passed as a private one")
	}
}
