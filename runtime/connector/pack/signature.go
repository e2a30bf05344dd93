package pack

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"slices"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// signatureSection is a module's last section, and holds a public key and its signature. It covers
// every byte before it, and so the manifest too. Being inside the file, it survives any way of copying.
const signatureSection = "bulkhead.signature"

// signedText has a prefix, so that a signature made for another purpose never passes as a module's.
func signedText(unsigned []byte) []byte {
	sum := sha256.Sum256(unsigned)
	return append([]byte("bulkhead connector signature v1\n"), sum[:]...)
}

// Sign returns a packed module with this key's signature, in place of any that it had.
func Sign(wasm []byte, key ed25519.PrivateKey) ([]byte, error) {
	if _, err := Inspect(wasm); err != nil {
		return nil, err
	}
	unsigned, err := without(wasm, signatureSection)
	if err != nil {
		return nil, err
	}
	body := slices.Concat([]byte(key.Public().(ed25519.PublicKey)), ed25519.Sign(key, signedText(unsigned)))
	return append(unsigned, customSection(signatureSection, body)...), nil
}

var errChanged = fault.New(fault.Invalid, "bad_signature",
	"the module's signature does not match it, so it was changed after it was signed; get it again from its author, or sign it again")

// Signer returns the key that signed a module, or "" if none did. A signature that does not match is an error.
func Signer(wasm []byte) (PublicKey, error) {
	sections, err := meter.Sections(wasm)
	if err != nil {
		return "", manifest.Refuse("%v", err)
	}
	index := slices.IndexFunc(sections, func(s meter.Section) bool { return s.Name == signatureSection })
	if index < 0 {
		return "", nil
	}
	body := sections[index].Body
	// Sizes can be written in several ways, and no signature covers this section's own.
	unsigned, isLast := bytes.CutSuffix(wasm, customSection(signatureSection, body))
	if !isLast || index != len(sections)-1 || len(body) != ed25519.PublicKeySize+ed25519.SignatureSize {
		return "", errChanged
	}
	key, signature := body[:ed25519.PublicKeySize], body[ed25519.PublicKeySize:]
	if !ed25519.Verify(key, signedText(unsigned), signature) {
		return "", errChanged
	}
	return publicKey(key), nil
}
