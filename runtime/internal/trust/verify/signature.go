package verify

import (
	"cmp"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

const (
	maxTolerance = 24 * 60 * 60
	maxParts     = 16
)

// Check validates a manifest's description of a signature.
func Check(s abi.Signature) error {
	encodings := []abi.Encoding{"", abi.Hex, abi.Base64}
	switch t := s.Timestamp; {
	case !slices.Contains(encodings, s.Encoding) || !slices.Contains(encodings, s.KeyEncoding):
		return fmt.Errorf("an encoding must be %q or %q", abi.Hex, abi.Base64)
	case !strings.Contains(s.Signed, "{") || strings.Count(s.Signed, "{") > maxParts:
		return fmt.Errorf(`"signed" must name 1 to %d parts of the request, as in "{timestamp}.{body}"`, maxParts)
	case t == nil && strings.Contains(s.Signed, "{timestamp}"):
		return errors.New(`{timestamp} needs "timestamp" to say where it is`)
	case t != nil && (t.ToleranceS < 0 || t.ToleranceS > maxTolerance):
		return fmt.Errorf("tolerance_s must be between 1 and %d", maxTolerance)
	case t != nil && strings.EqualFold(t.Header, s.Header) && (s.Separator == "" || t.Prefix == ""):
		return errors.New("a timestamp in the signature's own header needs a separator and a prefix")
	}
	for _, piece := range strings.Split(s.Signed, "{")[1:] {
		name, _, closed := strings.Cut(piece, "}")
		if _, known := requestPart(name, "", Request{}); !closed || !known {
			return fmt.Errorf("{%.40s} is not one of {body}, {body_sha256}, {timestamp}, {method}, {path}, {query} and {header:Name}", name)
		}
	}
	return nil
}

// signedText fills in a template that Check accepted.
func signedText(template, timestamp string, r Request) []byte {
	pieces := strings.Split(template, "{")
	text := []byte(pieces[0])
	for _, piece := range pieces[1:] {
		name, literal, _ := strings.Cut(piece, "}")
		value, _ := requestPart(name, timestamp, r)
		text = append(append(text, value...), literal...)
	}
	return text
}

func requestPart(name, timestamp string, r Request) (value []byte, known bool) {
	switch name {
	case "body":
		return r.Body, true
	case "body_sha256":
		sum := sha256.Sum256(r.Body)
		return hex.AppendEncode(nil, sum[:]), true
	case "timestamp":
		return []byte(timestamp), true
	case "method":
		return []byte(r.Method), true
	case "path":
		return []byte(r.Path), true
	case "query":
		return []byte(r.Query), true
	}
	header, ok := strings.CutPrefix(name, "header:")
	return []byte(r.Header.Get(header)), ok && header != ""
}

// Key decodes a secret into an HMAC key.
func Key(s abi.Signature, secret string) ([]byte, error) {
	key, err := decode(s.KeyEncoding, strings.TrimPrefix(secret, s.KeyPrefix))
	if err != nil && s.KeyPrefix != "" {
		return nil, fmt.Errorf("it must be %s followed by %s", s.KeyPrefix, s.KeyEncoding)
	} else if err != nil {
		return nil, fmt.Errorf("it must be in %s", s.KeyEncoding)
	} else if len(key) == 0 {
		return nil, errors.New("the key is empty")
	}
	return key, nil
}

// PublicKey reads an Ed25519 public key, which is in hex unless the signature says otherwise.
func PublicKey(s abi.Signature, text string) (ed25519.PublicKey, error) {
	s.KeyEncoding = cmp.Or(s.KeyEncoding, abi.Hex)
	key, err := Key(s, strings.TrimSpace(text))
	if err == nil && len(key) != ed25519.PublicKeySize {
		return nil, fmt.Errorf("an Ed25519 public key has %d bytes", ed25519.PublicKeySize)
	}
	return key, err
}

func decode(encoding abi.Encoding, text string) ([]byte, error) {
	switch encoding {
	case abi.Hex:
		return hex.DecodeString(text)
	case abi.Base64:
		return base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
	}
	return []byte(text), nil
}

func encode(encoding abi.Encoding, data []byte) string {
	if encoding == abi.Base64 {
		return base64.StdEncoding.EncodeToString(data)
	}
	return hex.EncodeToString(data)
}
