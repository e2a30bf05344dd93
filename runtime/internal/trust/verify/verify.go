// Package verify authenticates HTTP requests in the way that a manifest's abi.Proof describes: by a
// shared token, or by an HMAC-SHA256 or Ed25519 signature over listed parts of the request. Verify
// checks an incoming webhook, and Sign signs an outgoing request.
//
// It works on the raw bytes of a request, or on those that Unpack gives. It is given the plain secret for each call and keeps
// nothing. Its errors never quote a key, a token or a signature.
package verify

import (
	"cmp"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
)

const (
	defaultTolerance = 300
	// maxSignatures allows for key rotation, and bounds the work that an unverified request can cause.
	maxSignatures = 8
)

// Request is an HTTP request, coming in or going out.
type Request struct {
	Method, Path, Query string
	Header              http.Header
	Body                []byte
	// Reserve, if set, is called before Unpack takes more memory. Its error ends the unpacking.
	Reserve func(bytes int) error
}

// Plausible returns the errors of Verify that need no look at the body: a missing signature, or a wrong timestamp.
func Plausible(proof abi.Proof, r Request, now time.Time) error {
	_, _, err := readSignatures(proof, r, now)
	return err
}

func readSignatures(proof abi.Proof, r Request, now time.Time) (given []string, timestamp string, err error) {
	if given = headerEntries(r.Header, proof.Header, proof.Separator, proof.Prefix); len(given) == 0 {
		return nil, "", fmt.Errorf("the request has no signature in the header %s", proof.Header)
	}
	timestamp, err = checkTimestamp(proof.Signature, r, now)
	return given, timestamp, err
}

// ErrMismatch is the error for a signature that is there, and wrong.
var ErrMismatch = errors.New("the signature does not match; check that both sides have the same secret and scheme")

// Verify returns an error unless the request has the token or signature that proof describes.
func Verify(proof abi.Proof, secret string, r Request, now time.Time) error {
	if proof.Equals != "" {
		return verifyToken(proof, secret, r)
	}
	given, timestamp, err := readSignatures(proof, r, now)
	if err != nil {
		return err
	}
	matches, err := signatureChecker(proof, secret, signedText(proof.Signed, timestamp, r))
	if err != nil {
		return err
	}
	for _, text := range given[:min(len(given), maxSignatures)] {
		if signature, err := decode(cmp.Or(proof.Encoding, abi.Hex), text); err == nil && matches(signature) {
			return nil
		}
	}
	return ErrMismatch
}

func verifyToken(proof abi.Proof, secret string, r Request) error {
	given, location := r.Header.Get(proof.Header), "header "+proof.Header
	if proof.Query != "" {
		query, _ := url.ParseQuery(r.Query) // it keeps the pairs that it can read
		given, location = query.Get(proof.Query), "query parameter "+proof.Query
	}
	// Comparing hashes keeps the token's length from showing in the timing.
	have, want := sha256.Sum256([]byte(given)), sha256.Sum256([]byte(proof.Prefix+secret))
	if secret == "" || !hmac.Equal(have[:], want[:]) {
		return fmt.Errorf("the %s does not hold this connection's token", location)
	}
	return nil
}

// headerEntries returns the entries of a header that have the prefix, without it.
func headerEntries(header http.Header, name, separator, prefix string) []string {
	entries := []string{header.Get(name)}
	if separator != "" {
		entries = strings.Split(entries[0], separator)
	}
	var found []string
	for _, entry := range entries {
		if value, ok := strings.CutPrefix(strings.TrimSpace(entry), prefix); ok && value != "" {
			found = append(found, value)
		}
	}
	return found
}

func checkTimestamp(s abi.Signature, r Request, now time.Time) (string, error) {
	if s.Timestamp == nil {
		return "", nil
	}
	given := headerEntries(r.Header, s.Timestamp.Header, s.Separator, s.Timestamp.Prefix)
	if len(given) != 1 {
		return "", fmt.Errorf("the request must have one timestamp in the header %s", s.Timestamp.Header)
	}
	seconds, err := strconv.ParseInt(given[0], 10, 64)
	tolerance := cmp.Or(s.Timestamp.ToleranceS, defaultTolerance)
	if err != nil || seconds < now.Unix()-tolerance || seconds > now.Unix()+tolerance {
		return "", fmt.Errorf("the timestamp must be in Unix seconds, within %d s of the host's clock", tolerance)
	}
	return given[0], nil
}

func signatureChecker(proof abi.Proof, secret string, signed []byte) (func(signature []byte) bool, error) {
	if proof.Ed25519 != "" {
		key, err := PublicKey(proof.Signature, secret)
		return func(signature []byte) bool { return ed25519.Verify(key, signed, signature) }, err
	}
	want, err := mac(proof.Signature, secret, signed)
	return func(signature []byte) bool { return hmac.Equal(signature, want) }, err
}

func mac(s abi.Signature, secret string, signed []byte) ([]byte, error) {
	key, err := Key(s, secret)
	if err != nil {
		return nil, err
	}
	h := hmac.New(sha256.New, key)
	h.Write(signed)
	return h.Sum(nil), nil
}

// Strip removes the signature or token from a request, so that a guest cannot replay it.
func Strip(proof abi.Proof, r *Request) {
	r.Header.Del(proof.Header)
	if proof.Query == "" {
		return
	}
	r.Query = strings.Join(slices.DeleteFunc(strings.Split(r.Query, "&"), func(pair string) bool {
		key, _, _ := strings.Cut(pair, "=")
		key, _ = url.QueryUnescape(key)
		return key == proof.Query
	}), "&")
}

// Sign sets the request's signature header, and its timestamp if the signature has one.
func Sign(s abi.Signature, secret string, r Request, now time.Time) error {
	timestamp, before := strconv.FormatInt(now.Unix(), 10), ""
	if t := s.Timestamp; t != nil && strings.EqualFold(t.Header, s.Header) {
		before = t.Prefix + timestamp + s.Separator
	} else if t != nil {
		r.Header.Set(t.Header, t.Prefix+timestamp)
	}
	signature, err := mac(s, secret, signedText(s.Signed, timestamp, r))
	if err != nil {
		return err
	}
	r.Header.Set(s.Header, before+s.Prefix+encode(s.Encoding, signature))
	return nil
}
