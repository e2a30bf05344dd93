package guard

import (
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// secret has the forms that are looked for. They are worked out beforehand and
// share one sieve, so more of them do not slow the search of clean data.
type secret struct {
	text  string
	forms [][]byte
	// folded holds those without escapes, in lower case.
	folded [][]byte
	sieve  *sieve
}

func prepare(text string) secret {
	inHex := hex.EncodeToString([]byte(text))
	// Forms write a space as "+", which unescape cannot tell from a real one.
	plain := []string{text, strings.ReplaceAll(text, " ", "+"), inHex, strings.ToUpper(inHex)}
	escaped := escapes(text)
	for shift := range 3 {
		// Only the characters that depend on the secret alone are certain.
		shifted := append(make([]byte, shift), text...)
		first, last := (shift*8+5)/6, len(shifted)*8/6
		standard := base64.StdEncoding.EncodeToString(shifted)[first:last]
		plain = append(plain, standard, base64.URLEncoding.EncodeToString(shifted)[first:last])
		escaped = append(escaped, escapes(standard)...)
	}
	s := secret{text: text}
	for _, form := range distinct(plain) {
		s.folded = append(s.folded, []byte(strings.ToLower(form)))
	}
	for _, form := range distinct(append(escaped, plain...)) {
		s.forms = append(s.forms, []byte(form))
	}
	s.sieve = newSieve(s.forms)
	return s
}

func distinct(forms []string) []string { return slices.Compact(slices.Sorted(slices.Values(forms))) }

// escapes returns a text as common libraries write it in a URL, JSON and HTML.
// The search undoes one more layer, and so finds what was encoded twice.
func escapes(text string) []string {
	inQuery := url.QueryEscape(text)
	all := []string{
		inQuery, strings.ReplaceAll(inQuery, "+", "%20"), strings.ReplaceAll(inQuery, "%2F", "/"),
		percentEscape.ReplaceAllStringFunc(inQuery, strings.ToLower), url.PathEscape(text),
	}
	for _, escaper := range escapers {
		escaped := escaper.Replace(text)
		all = append(all, escaped, strings.ReplaceAll(escaped, " ", "+"))
	}
	return all
}

var percentEscape = regexp.MustCompile(`%..`)

var escapers = []*strings.Replacer{
	forJSON(),
	forJSON("/", `\/`), // PHP
	forJSON("&", `\u0026`, "<", `\u003c`, ">", `\u003e`), // Go
	forHTML(),
	forHTML(`"`, "&quot;"),
	forHTML(`"`, "&quot;", "'", "&apos;"),                                             // XML
	forHTML(`"`, "&quot;", "'", "&#39;"),                                              // Ruby and JavaScript
	forHTML(`"`, "&quot;", "'", "&#039;"),                                             // PHP
	forHTML(`"`, "&quot;", "'", "&#x27;"),                                             // Python
	forHTML(`"`, "&#34;", "'", "&#39;"),                                               // Go and Jinja
	forHTML(`"`, "&#34;", "'", "&#39;", "+", "&#43;"),                                 // Go's templates
	forHTML(`"`, "&quot;", "'", "&#x27;", "+", "&#x2B;"),                              // ASP.NET
	forHTML(`"`, "&quot;", "'", "&#x27;", "`", "&#x60;", "=", "&#x3D;"),               // Handlebars
	forHTML(`"`, "&quot;", "'", "&#39;", "`", "&#x60;", "=", "&#x3D;", "/", "&#x2F;"), // Mustache
}

func forJSON(more ...string) *strings.Replacer {
	return strings.NewReplacer(append(more, `"`, `\"`, `\`, `\\`)...)
}

func forHTML(more ...string) *strings.Replacer {
	return strings.NewReplacer(append(more, "&", "&amp;", "<", "&lt;", ">", "&gt;")...)
}
