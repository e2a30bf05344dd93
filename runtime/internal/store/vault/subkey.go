package vault

import "crypto/rand"

// NewKey returns a vault with a random key, for data that is too large to seal again whenever the master key changes.
// Only that key is then sealed under the master key.
func NewKey() *Vault {
	key := make([]byte, keyLength)
	rand.Read(key)
	v, _ := newVault(key) // It takes any key of this length.
	return v
}

// SealKey encrypts another vault's key.
func (v *Vault) SealKey(other *Vault, context ...string) []byte {
	return v.Seal([]byte(other.Key()), context...)
}

// UnsealKey returns the vault whose key SealKey encrypted for the same context.
func (v *Vault) UnsealKey(sealed []byte, context ...string) (*Vault, error) {
	key, err := v.Unseal(sealed, context...)
	if err != nil {
		return nil, err
	}
	return FromKey(string(key), "a sealed key")
}
