package drive

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
)

// Mask stands for the part of a remote that may hold credentials.
const Mask = "••••••••"

var (
	// plainRemote matches a local path, and a name and path with no options, address or nested remote.
	plainRemote = regexp.MustCompile(`^(?s:/.*|:?[\w.+@ -]+:[^:@?=]*|)$`)
	remoteName  = regexp.MustCompile(`^:?[\w.+ -]*`)
	// secretOption matches an option or query parameter whose name suggests a credential, or the password in an address.
	secretOption = regexp.MustCompile(`(?i)(?:token|pass|secret|key|sig)\w*=(?:'([^']+)'|"([^"]+)"|([^,:&'"]+))|://[^/:@]*:([^/@]+)@`)
)

// CheckRemote validates a value for Config.Remote.
func CheckRemote(remote string) error {
	if strings.Contains(remote, "•") {
		return fault.New(fault.Invalid, "invalid_remote", "The remote still has part of its mask. To change it, enter all of it again.").At("remote")
	}
	if remote != "" && (!strings.HasPrefix(remote, "/") && !strings.Contains(remote, ":") || remote[0] == '-' || strings.Contains(remote, "\x00")) {
		return fault.New(fault.Invalid, "invalid_remote", "The remote must be name:path, or an absolute path.").At("remote")
	}
	return nil
}

// MaskRemote returns a remote as it may be shown. Of one that could hold a credential, only the name is left.
func MaskRemote(remote string) string {
	if plainRemote.MatchString(remote) {
		return remote
	}
	return remoteName.FindString(remote) + "," + Mask
}

// secrets returns the credentials in the remote, which no synced file may hold. The key is found by its form.
func (c Config) secrets() (secrets []string) {
	if plainRemote.MatchString(c.Remote) {
		return nil
	}
	for _, match := range secretOption.FindAllStringSubmatch(c.Remote, -1) {
		secrets = append(secrets, cmp.Or(match[1:]...))
	}
	return append(secrets, c.Remote)
}

// redactor returns a function that removes a masked remote from rclone's log.
// The log quotes an address in pieces and in other encodings, so every word of the remote is removed.
func redactor(remote string) func(string) string {
	if plainRemote.MatchString(remote) {
		return func(text string) string { return text }
	}
	hidden := strings.TrimPrefix(remote, remoteName.FindString(remote))
	decoded, _ := url.PathUnescape(hidden) // Text that is not percent-encoded has no second form.
	words := strings.FieldsFunc(hidden+" "+decoded, func(r rune) bool { return strings.ContainsRune(`,=:'"/?&@{}\ `, r) })
	words = slices.DeleteFunc(words, func(word string) bool { return len(word) < 3 })
	slices.SortFunc(words, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, word := range words {
		pairs = append(pairs, word, guard.Placeholder)
	}
	encoded, plain := guard.New(words...), strings.NewReplacer(pairs...)
	return func(text string) string { return plain.Replace(encoded.RedactString(text)) }
}
