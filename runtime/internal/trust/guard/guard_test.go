package guard

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"flag"
	"fmt"
	"html"
	"html/template"
	"net/url"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"
)

// A fixed seed makes runs repeatable; -rapid.seed=0 explores.
func init() { _ = flag.Set("rapid.seed", "1") }

var (
	secrets = rapid.StringMatching(`[a-fu0-9 %\\/+"<&é😀]{8,40}`)
	// Context shares no character with a secret or its encodings.
	contexts = rapid.StringMatching(`[;|\n]{0,7}`)
)

func asJSON(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted[1 : len(quoted)-1])
}

func allEscaped(text string) (escaped string) {
	for _, unit := range utf16.Encode([]rune(text)) {
		escaped += fmt.Sprintf(`\u%04X`, unit)
	}
	return escaped
}

var page = template.Must(template.New("").Parse("{{.}}"))

func inTemplate(text string) string {
	var out strings.Builder
	_ = page.Execute(&out, text) // a Builder takes everything
	return out.String()
}

var encodings = []func(string) string{
	func(text string) string { return text },
	url.QueryEscape, url.PathEscape, asJSON, allEscaped,
	func(text string) string { return strings.ReplaceAll(asJSON(text), "/", `\/`) },
	func(text string) string { return allEscaped(hex.EncodeToString([]byte(text))) },
	func(text string) string { return fmt.Sprintf("%X", text) },
	html.EscapeString, inTemplate,
	func(text string) string { return asJSON(html.EscapeString(text)) },
	func(text string) string { return allEscaped(inTemplate(text)) },
	func(text string) string { return url.QueryEscape(url.QueryEscape(text)) },
	func(text string) string { return url.QueryEscape(url.PathEscape(text)) },
	func(text string) string { return url.QueryEscape(asJSON(text)) },
	func(text string) string { return asJSON(asJSON(text)) },
}

func TestASecretIsReplacedWholeInEachEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret, before, after := secrets.Draw(t, "secret"), contexts.Draw(t, "before"), contexts.Draw(t, "after")
		for i, encode := range encodings {
			if got := New(secret).RedactString(before + encode(secret) + after); got != before+Placeholder+after {
				t.Fatalf("encoding %d: %q", i, got)
			}
		}
	})
}

func TestBase64IsFoundAtAnyAlignment(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := secrets.Draw(t, "secret")
		data := []byte(contexts.Draw(t, "before") + secret + contexts.Draw(t, "after"))
		standard := base64.StdEncoding.EncodeToString(data)
		for _, text := range []string{standard, url.QueryEscape(standard), base64.RawURLEncoding.EncodeToString(data)} {
			if g := New(secret); !g.Contains([]byte(text)) || !g.ContainsFold(strings.ToLower(text)) {
				t.Fatalf("not found in %q", text)
			}
		}
		for _, text := range []string{inTemplate(standard), url.QueryEscape(url.QueryEscape(standard))} {
			if !New(secret).Contains([]byte(text)) {
				t.Fatalf("not found in %q", text)
			}
		}
	})
}

func TestOtherDataIsLeftAlone(t *testing.T) {
	g := New("correct horse", "short")
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringMatching(`(short|correct|horse|%|%4|\\|\\u|\\ud83d|00|.){0,20}`).Draw(t, "text")
		if got := g.RedactString(text); got != text && !strings.ContainsAny(text, " +") {
			t.Fatalf("became %q", got)
		}
	})
}

func TestAStartHoldsNoPartOfASecretWhereverItIsCut(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := secrets.Draw(t, "secret")
		encoded := encodings[rapid.IntRange(0, len(encodings)-1).Draw(t, "encoding")](secret)
		data := strings.Repeat(contexts.Draw(t, "between")+";"+encoded, rapid.IntRange(1, 30).Draw(t, "times"))
		cut, size := rapid.IntRange(0, len(data)).Draw(t, "cut"), rapid.IntRange(0, 500).Draw(t, "size")
		g := New(secret)
		start := string(g.RedactStart([]byte(data[:cut]), size, cut < len(data)))
		if !strings.HasPrefix(g.RedactString(data), start) || len(start) > size {
			t.Fatalf("the start is %q", start)
		}
	})
}

func TestOverlappingSecretsLeaveNothing(t *testing.T) {
	if got := New("abcdefgh12", "gh12345678").RedactString("<abcdefgh12345678>"); got != "<"+Placeholder+">" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyTheOldestAddedSecretsAreForgotten(t *testing.T) {
	g := New("the fixed secret")
	for i := range maxAdded + 1 {
		g.Add(fmt.Sprintf("access-%02d", i))
	}
	for text, want := range map[string]bool{"the fixed secret": true, "access-00": false, "access-01": true, "access-16": true} {
		if g.Contains([]byte(text)) != want {
			t.Errorf("%q: want %v", text, want)
		}
	}
}
