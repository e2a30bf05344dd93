package vault

import (
	"errors"
	"io"

	"filippo.io/age"
)

// A stream is an age file, whose file key is sealed under the master key. Each stanza's argument is that key's id.
const (
	sealedStanza = "bulkhead"
	// enclosedStanza holds the master key itself.
	enclosedStanza = "bulkhead-key"
	streamContext  = "backup"
)

// MissingKeyError means that the keyring lacks the key that a backup needs.
type MissingKeyError struct{ ID string }

func (e *MissingKeyError) Error() string {
	return "the backup needs the master key " + e.ID + ", which is missing"
}

type recipient struct {
	vault   *Vault
	enclose bool
}

func (r recipient) Wrap(fileKey []byte) ([]*age.Stanza, error) {
	stanzas := []*age.Stanza{{Type: sealedStanza, Args: []string{r.vault.ID()}, Body: r.vault.Seal(fileKey, streamContext)}}
	if r.enclose {
		stanzas = append(stanzas, &age.Stanza{Type: enclosedStanza, Args: []string{r.vault.ID()}, Body: []byte(r.vault.Key())})
	}
	return stanzas, nil
}

// SealStream encrypts and authenticates all that is written, up to Close. With enclose the stream carries the master key, so anyone can open it.
func (v *Vault) SealStream(to io.Writer, enclose bool) (io.WriteCloser, error) {
	return age.Encrypt(to, recipient{v, enclose})
}

type identity struct {
	keys  *Keyring
	found *Vault
}

func (i *identity) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	if len(stanzas) == 0 || stanzas[0].Type != sealedStanza || len(stanzas[0].Args) != 1 {
		return nil, age.ErrIncorrectIdentity
	}
	id := stanzas[0].Args[0]
	if i.found = i.keys.Find(id); i.found == nil && len(stanzas) == 2 && stanzas[1].Type == enclosedStanza {
		i.found, _ = FromKey(string(stanzas[1].Body), "the backup") // A damaged key counts as a missing one.
	}
	if i.found == nil {
		return nil, &MissingKeyError{id}
	}
	return i.found.Unseal(stanzas[0].Body, streamContext)
}

// UnsealStream opens what SealStream wrote, and returns the key that it took. The reader fails where the stream was changed or cut short.
func (k *Keyring) UnsealStream(from io.Reader) (io.Reader, *Vault, error) {
	i := &identity{keys: k}
	plain, err := age.Decrypt(from, i)
	if missing, ok := errors.AsType[*MissingKeyError](err); ok {
		err = missing
	}
	return plain, i.found, err
}
