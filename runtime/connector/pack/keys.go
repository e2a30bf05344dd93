package pack

import (
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

// PublicKey is an Ed25519 key as one line of text. Equal keys have equal text.
type PublicKey string

const keyPrefix = "ed25519:"

func publicKey(key ed25519.PublicKey) PublicKey {
	return PublicKey(keyPrefix + base64.StdEncoding.EncodeToString(key))
}

// GenerateKey returns a new key pair. The private half is PKCS #8 in PEM, as OpenSSL writes it.
func GenerateKey() (PublicKey, []byte, error) {
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return "", nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(private)
	return publicKey(public), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// ParsePrivateKey reads the private half of GenerateKey.
func ParsePrivateKey(text []byte) (ed25519.PrivateKey, error) {
	if block, _ := pem.Decode(bytes.TrimSpace(textfile.Decode(text))); block != nil {
		parsed, _ := x509.ParsePKCS8PrivateKey(block.Bytes) // What cannot be read gets the error below.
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
