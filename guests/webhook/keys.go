package main

import (
	"bytes"
	"slices"
	"strings"
)

var (
	required = []string{"conversation_id", "sender_id", "text"}
	keys     = slices.Concat(required, []string{"message_id", "sender_name", "thread_id", "reply_to", "private", "approval"}, contextKeys)
)

// squash leaves only the small letters and digits of a text, and the ":" or "=" after a key.
func squash(text string) string {
	kept := make([]byte, 0, len(text))
	for _, c := range []byte(text) {
		switch {
		case c >= 'A' && c <= 'Z':
			kept = append(kept, c-'A'+'a')
		case c >= 'a' && c <= 'z' || c >= '0' && c <= '9' || c == ':':
			kept = append(kept, c)
		case c == '=':
			kept = append(kept, ':')
		}
	}
	return string(kept)
}

// resembles reports whether a key is one of the format's in another style, or with one typing mistake.
func resembles(given, key string) bool {
	if len(given) > 2*len(key) || 2*len(given) < len(key) {
		return false
	}
	a, b := squash(given), squash(key)
	if a == "is"+b || a+"id" == b {
		return true
	}
	for a != "" && b != "" && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
	return len(a) <= 1 && len(b) <= 1 || swapped
}

// resemblesMessage looks at a body that is no JSON object, such as broken JSON, a list or a form.
// Prose is never taken for a message, whatever it quotes.
func resemblesMessage(body []byte, isJSON bool) (resembles, private bool) {
	start := bytes.TrimLeft(body[:min(len(body), 64)], "\x00\xfe\xff \t\r\n")
	name, _, isForm := bytes.Cut(start, []byte("="))
	if len(start) == 0 || !strings.ContainsRune("{[\"'`/", rune(start[0])) && (!isForm || !slices.Contains(keys, string(name))) {
		return false, false
	}
	text, found := squash(string(body)), 0
	for _, key := range required {
		if strings.Contains(text, squash(key)+":") {
			found++
		}
	}
	for _, value := range strings.Split(text, "private")[1:] {
		// In broken JSON, the colon may be what is missing.
		value, isKey := strings.CutPrefix(value, ":")
		private = private || (isKey || !isJSON) && !slices.ContainsFunc([]string{"false", "no", "0", "null"}, func(no string) bool { return strings.HasPrefix(value, no) })
	}
	return found >= 2, private
}
