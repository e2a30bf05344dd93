package grant

import (
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/guard"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// An address can be a credential, as a webhook's usually is. So of a setting that holds one, only the origin is public.
// The exception is the address of a business system or of its token service: a connector needs the path to read the
// system's document, so the ordinary words in it are public too.

// addressSettings returns the settings that hold a URL, and for each whether the ordinary words of its path are public.
func addressSettings(m *abi.Manifest) map[string]bool {
	settings := map[string]bool{}
	for _, endpoint := range m.Endpoints {
		if endpoint.Socket != abi.Lines {
			settings[endpoint.Origin.Config] = false
		}
	}
	for _, credential := range m.Credentials {
		if credential.OAuth != nil {
			settings[credential.OAuth.TokenURL.Config] = true
		}
	}
	if m.Tools != nil {
		settings[m.Endpoints[m.Tools.Endpoint].Origin.Config] = true
	}
	delete(settings, "")
	return settings
}

// IsAddress reports whether a setting holds a URL that the host connects to.
func IsAddress(m *abi.Manifest, setting string) bool {
	_, is := addressSettings(m)[setting]
	return is
}

// AddressFields returns the settings that say where the host connects: those of IsAddress, and those with a host:port.
func AddressFields(m *abi.Manifest) []string {
	settings := addressSettings(m)
	for _, endpoint := range m.Endpoints {
		settings[endpoint.Origin.Config] = false
	}
	delete(settings, "")
	return append([]string{}, slices.Sorted(maps.Keys(settings))...)
}

// Addresses returns the value of each of AddressFields that is set or has a default.
func Addresses(m *abi.Manifest, config map[string]any) map[string]string {
	config, addresses := withDefaults(m, config), map[string]string{}
	for _, name := range AddressFields(m) {
		if text, _ := config[name].(string); strings.TrimSpace(text) != "" {
			addresses[name] = strings.TrimSpace(text)
		}
	}
	return addresses
}

// IsMaskedAddress reports whether a setting is an address or a link, with a mask in it.
func IsMaskedAddress(m *abi.Manifest, setting string, value any) bool {
	return IsHidden(value) && IsAddress(m, setting) || m.Tools != nil && IsMaskedLink(value)
}

// IsHidden reports whether a setting's value has a mask in it.
func IsHidden(value any) bool {
	text, _ := value.(string)
	return strings.Contains(text, guard.Placeholder)
}

// HideAddresses returns the config as guests and operators see it, with a mask for each part of an address that may
// be a token. A token that another setting repeats is masked there too.
func HideAddresses(m *abi.Manifest, config map[string]any) map[string]any {
	hidden, tokens := maskAddresses(m, config)
	if len(tokens) == 0 {
		return hidden
	}
	echoes, addresses := guard.NewEchoes(tokens...), addressSettings(m)
	for name, value := range hidden {
		_, isAddress := addresses[name]
		if text, isText := value.(string); isText && !isAddress {
			hidden[name] = string(echoes.RedactDocument([]byte(text)))
		}
	}
	return hidden
}

// maskAddresses returns the config with its addresses masked, and the texts by which an echo of them is known.
func maskAddresses(m *abi.Manifest, config map[string]any) (masked map[string]any, tokens []string) {
	masked = maps.Clone(config)
	for name, wordsArePublic := range addressSettings(m) {
		text, _ := config[name].(string)
		defaultText, _ := manifest.Properties(m)[name]["default"].(string)
		a, byDefault := splitAddress(text), splitAddress(defaultText)
		if a.query == "" && strings.TrimRight(a.path, "/") == strings.TrimRight(byDefault.path, "/") || IsHidden(text) && a.isMasked() {
			continue
		}
		if wordsArePublic {
			masked[name], tokens = a.withOrdinaryWords(text), append(tokens, a.tokens()...)
			continue
		}
		masked[name], tokens = a.origin+"/"+guard.Placeholder, append(tokens, a.echoes()...)
		// A path of ordinary words can be a secret too, but is known as an echo only with its host.
		if _, host, _ := strings.Cut(a.origin, "://"); len(a.path) > 1 {
			tokens = append(tokens, host+a.path)
		}
	}
	for name, value := range config {
		if path, query, isLink := linkIn(m, name, value); isLink {
			masked[name], tokens = path+maskedQuery, append(tokens, writtenURL{query: query}.tokens()...)
		}
	}
	return masked, tokens
}

// HoldsToken reports whether text is an address with more than ordinary words in its path or query.
func HoldsToken(text string) bool {
	_, err := manifest.ParseOrigin(text, "")
	return err == nil && len(text) <= MaxSecret && len(splitAddress(text).tokens()) > 0
}

// writtenURL is a URL as it was written. Its query starts with "?" or "#", if it has one.
type writtenURL struct{ origin, path, query string }

var addressParts = regexp.MustCompile(`(?s)^((?:[^/?#]*//)?[^/?#]*)([^?#]*)(.*)$`)

func splitAddress(text string) writtenURL {
	parts := addressParts.FindStringSubmatch(strings.TrimSpace(text))
	return writtenURL{parts[1], parts[2], parts[3]}
}

// isMasked reports whether nothing but masks and ordinary words follows the origin.
func (a writtenURL) isMasked() bool { return len(a.tokens()) == 0 }

// tokens returns the segments and query values that are not ordinary words, as written and decoded.
func (a writtenURL) tokens() (tokens []string) {
	pieces := strings.Split(a.path, "/")
	for pair := range strings.FieldsFuncSeq(a.query, func(r rune) bool { return strings.ContainsRune("?&;#", r) }) {
		name, value, hasValue := strings.Cut(pair, "=")
		if !hasValue {
			value = name
		} else if isOrdinary(value) && len(value) >= guard.MinAnywhere {
			tokens = append(tokens, pair)
		}
		pieces = append(pieces, value)
	}
	for _, piece := range slices.DeleteFunc(pieces, isOrdinary) {
		decoded, err := url.PathUnescape(piece)
		if tokens = append(tokens, piece); err == nil && decoded != piece {
			tokens = append(tokens, decoded)
		}
	}
	return tokens
}

// echoes is tokens for an address that is masked whole. A segment of longer words, such as "notifications", is common
// in messages, so it counts only together with the rest of the path.
func (a writtenURL) echoes() []string {
	segments := strings.Split(a.path, "/")
	others := slices.DeleteFunc(slices.Clone(segments), func(segment string) bool { return !isOrdinary(segment) && longerWords.MatchString(segment) })
	echoes := writtenURL{path: strings.Join(others, "/"), query: a.query}.tokens()
	if len(others) < len(segments) {
		echoes = append(echoes, strings.TrimRight(a.path, "/"))
	}
	return echoes
}

var longerWords = regexp.MustCompile(`^[_.~]?([A-Z]?[a-z]{2,15}([-_.]|$))+$`)

// withOrdinaryWords masks the query and the segments that may be tokens. It returns written if there are none.
func (a writtenURL) withOrdinaryWords(written string) string {
	segments := strings.Split(a.path, "/")
	for i, segment := range segments {
		if !isOrdinary(segment) {
			segments[i] = guard.Placeholder
		}
	}
	path := strings.Join(segments, "/")
	if a.query != "" {
		return a.origin + path + "?" + guard.Placeholder
	} else if path != a.path {
		return a.origin + path
	}
	return written
}

// ordinaryWords matches words, versions and dates, such as "wp-json", "_matrix", "Sales.svc", "v1beta1" and "2024-01".
var ordinaryWords = regexp.MustCompile(`^[_.~]?(([A-Z]?[a-z]{2,12}([A-Z][a-z]{2,11})*\d?|[A-Z]{2,5}|[vV]?\d{1,4}(alpha\d?|beta\d?)?)([-_.]|$))+$`)

const maxOrdinary = 16

func isOrdinary(piece string) bool {
	return len(piece) < guard.MinAnywhere || piece == guard.Placeholder || len(piece) <= maxOrdinary && ordinaryWords.MatchString(piece)
}

// checkAddressesWhole refuses a mask in place of an address.
func checkAddressesWhole(m *abi.Manifest, config map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(config)) {
		if IsMaskedAddress(m, name, config[name]) {
			return MaskedAddress(name)
		}
	}
	return nil
}

// MaskedAddress is the fault for an address that has a mask which stands for nothing saved.
func MaskedAddress(setting string) error {
	return invalid("config."+setting, "%q has %s in place of a part that is kept secret; enter the whole address", setting, guard.Placeholder)
}

// ToolsAddress returns the address under which tool calls are sent, or "" if the settings give none.
// Its path and query may hold a secret.
func (g *Grant) ToolsAddress() string {
	if g.Manifest.Tools == nil || g.endpoints[g.Manifest.Tools.Endpoint] == nil {
		return ""
	}
	origin := g.endpoints[g.Manifest.Tools.Endpoint].origin
	return origin.String() + origin.Path + "?" + origin.Query
}
