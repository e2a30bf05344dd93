package manifest

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/net/idna"

	"github.com/bulkhead-host/bulkhead/abi"
)

var methods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}

func (c *checker) endpoint(name string, e abi.Endpoint) {
	path := at("endpoints", name)
	c.name(path, name)
	c.when(path, e.When)
	switch e.Socket {
	case "":
		c.require(len(e.Methods) > 0, at(path, "methods"), `must list at least one method, such as "GET", unless the endpoint is a socket`)
	case abi.WebSocket, abi.Lines:
		c.require(len(e.Methods) == 0, at(path, "methods"), "does not apply to a socket; declare HTTP as an endpoint of its own")
	default:
		c.require(false, at(path, "socket"), "must be %q or %q", abi.WebSocket, abi.Lines)
	}
	for i, method := range e.Methods {
		c.method(item(at(path, "methods"), i), method)
	}
	c.require(e.Socket != abi.Lines || len(e.Paths) == 0, at(path, "paths"), "does not apply to a lines socket; remove it")
	for i, prefix := range e.Paths {
		c.path(item(at(path, "paths"), i), prefix)
	}
	c.origin(at(path, "origin"), e.Origin, e.Socket)
}

func (c *checker) origin(path string, origin abi.Origin, kind abi.SocketKind) {
	c.exactlyOne(path, choice{"url", origin.URL != ""}, choice{"config", origin.Config != ""})
	if origin.TLS != "" {
		c.require(kind == abi.Lines && origin.Config != "", at(path, "tls"), "applies only to a lines socket whose address is a setting; remove it")
		c.setting(at(path, "tls"), origin.TLS, "boolean")
	}
	if origin.URL != "" {
		_, err := ParseOrigin(origin.URL, kind)
		c.require(err == nil, at(path, "url"), "%v", err)
		return
	}
	c.setting(at(path, "config"), origin.Config, "string")
	if text, _ := c.properties[origin.Config]["default"].(string); text != "" {
		defaultPath := "schema.properties." + origin.Config + ".default"
		if kind == abi.Lines {
			_, err := ParseOrigin("tls://"+text, kind)
			c.require(err == nil, defaultPath, "must be host:port")
		} else {
			_, err := ParseOrigin(text, kind)
			c.require(err == nil, defaultPath, "%v", err)
		}
	}
}

func (c *checker) method(path, method string) {
	c.require(slices.Contains(methods, method), path, "is not a known method; %s", hint(method, methods))
}

// A path segment may have the characters of RFC 3986 except ";", which ends a segment on some
// servers, and "*", which would be mistaken for a wildcard.
var pathPattern = regexp.MustCompile(`^(/([A-Za-z0-9._~!$&'()+,=:@-]|%[0-9A-Fa-f]{2})+)*/?$`)

func (c *checker) path(path, value string) {
	normal := value != "" && pathPattern.MatchString(value)
	for segment := range strings.SplitSeq(value, "/") {
		decoded, _ := url.PathUnescape(segment)
		if decoded == "." || decoded == ".." || strings.ContainsAny(decoded, `/\%;`) || strings.ContainsFunc(decoded, unicode.IsControl) {
			normal = false
		}
	}
	c.require(normal, path, `must be a percent-encoded path such as "/v1/messages", with no query, wildcard, "//" or dot segment`)
}

// Origin is an endpoint's address, normalized.
type Origin struct {
	Scheme string // https, http, wss, ws, tls or tcp
	Host   string // lower case ASCII, without brackets or "*."
	Port   uint16
	// Subdomains makes the origin a wildcard for every name under Host, but not Host itself.
	Subdomains bool
	// Path and Query are percent-encoded, as they were written.
	Path, Query string
}

var schemes = map[abi.SocketKind][2]string{
	"":            {"https", "http"},
	abi.WebSocket: {"wss", "ws"},
	abi.Lines:     {"tls", "tcp"},
}

var defaultPorts = map[string]uint16{"https": 443, "http": 80, "wss": 443, "ws": 80}

// ParseOrigin reads the address of an endpoint of the given kind. Its errors
// complete the sentence "the address ...", and never quote it.
func ParseOrigin(text string, kind abi.SocketKind) (Origin, error) {
	secure, plain := schemes[kind][0], schemes[kind][1]
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err != nil || u.Scheme != secure && u.Scheme != plain || u.Host == "":
		return Origin{}, fmt.Errorf("must be a URL that starts with %s:// or %s://", secure, plain)
	case u.User != nil:
		return Origin{}, errors.New("must not hold a user name or password")
	case kind == abi.Lines && (strings.Trim(u.Path, "/") != "" || u.RawQuery != ""):
		return Origin{}, errors.New("must have no path")
	}
	origin := Origin{Scheme: u.Scheme, Port: defaultPorts[u.Scheme], Path: u.EscapedPath(), Query: u.RawQuery}
	if u.Port() != "" || origin.Port == 0 {
		port, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil || port == 0 {
			return Origin{}, errors.New("needs a port between 1 and 65535")
		}
		origin.Port = uint16(port)
	}
	name, subdomains := strings.CutPrefix(u.Hostname(), "*.")
	if origin.Host, err = NormalizeHost(name); err != nil {
		return Origin{}, err
	}
	if _, err := netip.ParseAddr(name); subdomains && (err == nil || !strings.Contains(origin.Host, ".")) {
		return Origin{}, errors.New(`may have "*." only before a domain such as example.com`)
	}
	origin.Subdomains = subdomains
	return origin, nil
}

// hostProfile allows underscores, which are common in the names of containers.
var hostProfile = idna.New(idna.MapForLookup(), idna.StrictDomainName(false), idna.VerifyDNSLength(true))

// NormalizeHost returns the canonical form of a host name or IP address.
func NormalizeHost(name string) (string, error) {
	if address, err := netip.ParseAddr(name); err == nil && address.Zone() == "" {
		return address.String(), nil
	}
	ascii, err := hostProfile.ToASCII(strings.TrimSuffix(name, "."))
	if err != nil || ascii == "" || strings.Trim(ascii, "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
		return "", errors.New("has no valid host name")
	}
	return ascii, nil
}

// Secure reports whether the scheme is encrypted.
func (o Origin) Secure() bool { return o.Scheme == "https" || o.Scheme == "wss" || o.Scheme == "tls" }

// Authority returns the host, with the port unless it is the scheme's default.
func (o Origin) Authority() string {
	authority := net.JoinHostPort(o.Host, strconv.Itoa(int(o.Port)))
	if o.Port == defaultPorts[o.Scheme] {
		authority = authority[:strings.LastIndexByte(authority, ':')]
	}
	if o.Subdomains {
		return "*." + authority
	}
	return authority
}

// String returns the scheme and authority. A secret is bound to this form of an origin.
func (o Origin) String() string { return o.Scheme + "://" + o.Authority() }
