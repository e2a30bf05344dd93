// Package vault encrypts secrets for storage, with XChaCha20-Poly1305 under the
// master key.
//
// A sealed value is a format byte, a four-byte key id, a random nonce and the
// ciphertext. It is bound to a context, such as a connection and a field name, so
// that a value copied to another row cannot be decrypted there.
//
// The master key comes from the environment or from a file (key.go). The database
// stores only its fingerprint, so that a host with the wrong key refuses to start.
// keyring.go keeps the keys that were retired, and stream.go seals a whole backup.
package vault

import (
	"bytes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"
)

const (
	format      = 1
	keyIDLength = 4
)

var (
	errOtherKey = errors.New("the secret was not encrypted with this master key")
	errDamaged  = errors.New("the stored secret is damaged or belongs elsewhere; enter it again")
)

// Vault encrypts and decrypts secrets. It is safe for concurrent use.
type Vault struct {
	aead        cipher.AEAD
	fingerprint []byte
	header      []byte
	// key is a function, so that printing a Vault cannot show it.
	key func() string
}

func newVault(master []byte) (*Vault, error) {
	derived, err := hkdf.Key(sha256.New, master, nil, "bulkhead vault", 2*keyLength)
	if err != nil {
		return nil, err
	}
	aead, err := chacha20poly1305.NewX(derived[:keyLength])
	if err != nil {
		return nil, err
	}
	fingerprint := derived[keyLength:]
	header := append([]byte{format}, fingerprint[:keyIDLength]...)
	return &Vault{aead: aead, fingerprint: fingerprint, header: header, key: func() string { return base64.StdEncoding.EncodeToString(master) }}, nil
}

// Seal encrypts plain. Unseal needs the same context to decrypt the result.
func (v *Vault) Seal(plain []byte, context ...string) []byte {
	nonce := make([]byte, chacha20poly1305.NonceSizeX)
	rand.Read(nonce)
	return v.aead.Seal(slices.Concat(v.header, nonce), nonce, plain, v.additionalData(context))
}

// Unseal decrypts what Seal returned for the same context.
func (v *Vault) Unseal(sealed []byte, context ...string) ([]byte, error) {
	const nonceSize = chacha20poly1305.NonceSizeX
	if len(sealed) < len(v.header)+nonceSize {
		return nil, errDamaged
	}
	body, ok := bytes.CutPrefix(sealed, v.header)
	if !ok {
		return nil, errOtherKey
	}
	plain, err := v.aead.Open(nil, body[:nonceSize], body[nonceSize:], v.additionalData(context))
	if err != nil {
		return nil, errDamaged
	}
	return plain, nil
}

// additionalData prefixes each part of the context with its length, so that ("ab", "c") differs from ("a", "bc").
func (v *Vault) additionalData(context []string) []byte {
	bound := slices.Clone(v.header)
	for _, part := range context {
		bound = binary.AppendUvarint(bound, uint64(len(part)))
		bound = append(bound, part...)
	}
	return bound
}
