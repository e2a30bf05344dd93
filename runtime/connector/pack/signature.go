package pack

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/meter"
)

// signatureSection is a module's last section, and holds a public key and a signature. The
// signature covers every byte before the section, including the manifest. It is inside the file so
// that it survives copying.
const signatureSection = "bulkhead.signature"

// signedText adds a prefix, so that a signature made for another purpose is never valid for a module.
func signedText(unsigned []byte) []byte {
	sum := sha256.Sum256(unsigned)
	return append([]byte("bulkhead connector signature v1\n"), sum[:]...)
}

// Sign signs a packed module, replacing any earlier signature.
func Sign(wasm []byte, key ed25519.PrivateKey) ([]byte, error) {
	if _, err := Inspect(wasm); err != nil {
		return nil, err
	}
	unsigned, err := removeSections(wasm, signatureSection)
	if err != nil {
		return nil, err
	}
	body := slices.Concat([]byte(key.Public().(ed25519.PublicKey)), ed25519.Sign(key, signedText(unsigned)))
	return append(unsigned, customSection(signatureSection, body)...), nil
}

var errBadSignature = fault.New(fault.Invalid, "bad_signature",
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
	// The signature does not cover this section's own size field, which has several valid
	// encodings. Only the one that Sign writes is accepted.
	unsigned, isLast := bytes.CutSuffix(wasm, customSection(signatureSection, body))
	if !isLast || index != len(sections)-1 || len(body) != ed25519.PublicKeySize+ed25519.SignatureSize {
		return "", errBadSignature
	}
	key, signature := body[:ed25519.PublicKeySize], body[ed25519.PublicKeySize:]
	if !ed25519.Verify(key, signedText(unsigned), signature) {
		return "", errBadSignature
	}
	return publicKey(key), nil
}

// Unsigned returns a module without its signature. Two modules for which it is the same have the same code and manifest.
func Unsigned(wasm []byte) []byte {
	if unsigned, err := removeSections(wasm, signatureSection); err == nil {
		return unsigned
	}
	return wasm
}

// PublicKey is an Ed25519 key as one line of text. Equal keys have equal text.
type PublicKey string

const keyPrefix = "ed25519:"

func publicKey(key ed25519.PublicKey) PublicKey {
	return PublicKey(keyPrefix + base64.StdEncoding.EncodeToString(key))
}

// GenerateKey returns a new key pair. The private key is PKCS #8 in PEM, as OpenSSL writes it.
func GenerateKey() (PublicKey, []byte, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	return publicKey(public), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParsePrivateKey reads a private key in the form that GenerateKey writes.
func ParsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	if block, _ := pem.Decode(bytes.TrimSpace(textfile.Decode(text))); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // an invalid key gets the error below
		if key, ok := parsed.(ed25519.PrivateKey); ok {
			return key, nil
		}
	}
	return nil, errors.New("this is not an unencrypted Ed25519 private key in PEM form; `bulkhead connector keygen` makes one")
}

// ParsePublicKey reads a key as a person pastes it. Its errors never quote the text, which may be a private key.
func ParsePublicKey(text string) (PublicKey, error) {
	if strings.Contains(text, "PRIVATE KEY") {
		return "", errors.New("this is a private key, which must stay with its owner; enter the line from the .pub file")
	}
	encoded, prefixed := strings.CutPrefix(strings.TrimSpace(textfile.Decode(text)), keyPrefix)
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "="))
	if !prefixed || err != nil || len(key) != ed25519.PublicKeySize {
		return "", errors.New(`a public key is "ed25519:" and 44 more characters, as in the .pub file of "bulkhead connector keygen"`)
	}
	return publicKey(key), nil
}
