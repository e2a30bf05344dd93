package guard

import (
	"encoding/base64"
	"encoding/hex"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// secret holds the encoded forms of one secret. They are computed once and share a prefilter, so
// that more forms do not slow the search of clean data.
type secret struct {
	text  string
	forms [][]byte
	// folded holds the forms that have no escapes, in lower case.
	folded    [][]byte
	prefilter *prefilter
}

func newSecret(text string) secret {
	inHex := hex.EncodeToString([]byte(text))
	// HTML forms encode a space as "+". unescape cannot undo that, so it is a form of its own.
	plain := []string{text, strings.ReplaceAll(text, " ", "+"), inHex, strings.ToUpper(inHex)}
	escaped := escapes(text)
	for shift := range 3 {
		// The base64 characters at each end also depend on the bytes around the secret, so they are left out.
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
	s.prefilter = newPrefilter(s.forms)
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
