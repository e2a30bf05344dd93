package drive

import (
	"bytes"
	"crypto/x509"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// keyPatterns match keys and tokens. Each begins with a literal, which lets the search skip ahead.
var keyPatterns = compileAll(
	`-----BEGIN [A-Z0-9 ]*PRIVATE KEY`,
	`---- BEGIN SSH2 ENCRYPTED PRIVATE KEY`,
	`-----BEGIN OpenVPN Static key`,
	`PuTTY-User-Key-File-\d`,
	`AGE-SECRET-KEY-1[A-Z0-9]{50}`,
	`PrivateKey *= *[A-Za-z0-9+/]{43}=`,
	`client-key-data"?: *"?[A-Za-z0-9+/]{16}`,
	`aws_secret_access_key"? *[=:] *["']?[A-Za-z0-9+/]{40}`,
	`AWS_SECRET_ACCESS_KEY"? *[=:] *["']?[A-Za-z0-9+/]{40}`,
	`gh[pousr]_[A-Za-z0-9]{36}`,
	`github_pat_\w{50}`,
	`glpat-[\w-]{20}`,
	`xox[abpr]-\d{6,}-[A-Za-z0-9-]{16}`,
	`sk-(?:ant|proj)-[\w-]{40}`,
	`k_live_[A-Za-z0-9]{24}`,
	// Bulkhead's own tokens. bhv_ begins a conversation's id, which is no credential.
	`bh[a-uw-z]_[a-z2-7]{52}`,
	// A line of Git's credential store.
	`\nhttps://[^\s:/@]+:[^\s/@]+@[^\s/]+\r?\n`,
)

func compileAll(patterns ...string) (all []*regexp.Regexp) {
	for _, pattern := range patterns {
		all = append(all, regexp.MustCompile(pattern))
	}
	return all
}

// guards find the secrets that the host knows.
type guards []*guard.Guard

func (all guards) findIn(data []byte) bool {
	return slices.ContainsFunc(all, func(g *guard.Guard) bool { return g.Contains(data) })
}

func (all guards) redact(text string) string {
	for _, g := range all {
		text = g.RedactString(text)
	}
	return text
}

// A file is searched in windows that overlap by more than any secret's length.
const (
	windowBytes  = 4 << 20
	overlapBytes = 256 << 10
)

// keyFinder is a writer that looks for keys in a file's content.
type keyFinder struct {
	name    string
	secrets guards
	window  []byte
	// started says that the window has moved past the start of the file, and wide that the file is UTF-16.
	started, wide bool
	found         Reason
}

func (k *keyFinder) Write(data []byte) (int, error) {
	if k.found == "" {
		if k.window = append(k.window, data...); len(k.window) >= windowBytes {
			k.search()
			k.window = append(k.window[:0], k.window[len(k.window)-overlapBytes:]...)
		}
	}
	return len(data), nil
}

// verdict returns why the file must stay, or "". It is called once, after the last write.
func (k *keyFinder) verdict() Reason {
	if k.found == "" && !k.started && isBinaryKey(k.window) {
		return HoldsKey
	} else if k.found == "" {
		k.search()
	}
	return k.found
}

func (k *keyFinder) search() {
	first := !k.started
	if k.started = true; first {
		k.wide = bytes.HasPrefix(k.window, []byte{0xff, 0xfe}) || bytes.HasPrefix(k.window, []byte{0xfe, 0xff})
	}
	text := slices.Concat([]byte("\n"), k.window, []byte("\n"))
	if k.wide {
		text = bytes.ReplaceAll(text, []byte{0}, nil)
	}
	switch {
	case k.secrets.findIn(text) || k.secrets.findIn([]byte(k.name)):
		k.found = SavedSecret
	case slices.ContainsFunc(keyPatterns, func(pattern *regexp.Regexp) bool { return pattern.Match(text) }):
		k.found = HoldsKey
	case first && strings.EqualFold(path.Ext(k.name), ".key") && !bytes.HasPrefix(k.window, []byte("PK\x03\x04")):
		// A Keynote deck is a zip archive. Any other content may be a raw key, which has no form to look for.
		k.found = KeyName
	}
}

// isBinaryKey reports whether data is a private key in DER.
func isBinaryKey(data []byte) bool {
	_, pkcs8 := x509.ParsePKCS8PrivateKey(data)
	_, pkcs1 := x509.ParsePKCS1PrivateKey(data)
	_, ec := x509.ParseECPrivateKey(data)
	return pkcs8 == nil || pkcs1 == nil || ec == nil
}
