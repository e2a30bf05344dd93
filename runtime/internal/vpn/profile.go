package vpn

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/textfile"
)

const (
	maxProfileBytes = 256 << 10
	defaultMTU      = 1420
	// Keepalives renew the handshake, which is the only way to tell an idle tunnel from a dead one.
	maxKeepalive = 25
)

// Profile is a checked WireGuard profile. Printing or encoding it shows nothing of its text.
type Profile struct {
	privateKey     secret
	addresses, dns []netip.Addr
	domains        []string
	mtu            int
	peers          []*peer
}

type peer struct {
	publicKey    []byte
	presharedKey secret
	host         string
	port         uint16
	routes       []netip.Prefix
	keepalive    int
}

// Format keeps a profile out of logs.
func (Profile) Format(f fmt.State, _ rune) { fmt.Fprint(f, "WireGuard profile") }

// Routes returns the AllowedIPs of all peers.
func (p *Profile) Routes() (routes []netip.Prefix) {
	for _, peer := range p.peers {
		routes = append(routes, peer.routes...)
	}
	return routes
}

func invalidProfile(format string, args ...any) error {
	return fault.New(fault.Invalid, "invalid_profile", format, args...).At("profile")
}

// ParseProfile reads a profile in wg-quick's format. Its errors are faults, and
// never quote the text, as any line may hold a key. If only secrets are absent, Missing names them.
func ParseProfile(text string, keys Keys) (*Profile, error) {
	if len(text) > maxProfileBytes {
		return nil, invalidProfile("The profile is longer than 256 KiB.")
	}
	text = textfile.Decode(text)
	p := &Profile{mtu: defaultMTU}
	var set func(name, value string) error
	interfaces := 0
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text), "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimFunc(line, isBlank)
		name, value, isSetting := strings.Cut(line, "=")
		var err error
		switch name = strings.ToLower(strings.TrimFunc(name, isBlank)); {
		case line == "" || line[0] == ';' || strings.HasPrefix(line, "```"):
		case line[0] == '[' && strings.Trim(name, "[] ") == "interface":
			set, interfaces = p.set, interfaces+1
		case line[0] == '[' && strings.Trim(name, "[] ") == "peer":
			added := &peer{keepalive: maxKeepalive}
			set, p.peers = added.set, append(p.peers, added)
		case set == nil:
			err = errors.New("a WireGuard profile begins with [Interface]")
		case !isSetting:
			err = errors.New("it must be [Interface], [Peer] or Name = value")
		default:
			err = set(name, strings.Trim(strings.TrimFunc(value, isBlank), `"`))
		}
		if err != nil {
			return nil, invalidProfile("Line %d of the profile: %v.", i+1, err)
		}
	}
	if interfaces != 1 {
		return nil, invalidProfile("The profile must have one [Interface] section.")
	}
	if err := cmp.Or(p.check(), p.applyKeys(keys)); err != nil {
		return nil, err
	}
	return p, nil
}

// isBlank includes the invisible characters that come along when text is copied from a page.
func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || isBlank(r) })
}

var hostName = regexp.MustCompile(`^[a-zA-Z0-9_-]+(\.[a-zA-Z0-9_-]+)*\.?$`)

func (p *Profile) set(name, value string) (err error) {
	switch name {
	case "privatekey":
		return p.privateKey.set(privateKeyName, value)
	case "address":
		prefixes, err := parsePrefixes("Address", value)
		for _, prefix := range prefixes {
			if !slices.Contains(p.addresses, prefix.Addr()) {
				p.addresses = append(p.addresses, prefix.Addr())
			}
		}
		return err
	case "dns":
		for _, item := range splitList(value) {
			if address, err := netip.ParseAddr(item); err == nil {
				p.dns = append(p.dns, address)
			} else if item = strings.TrimPrefix(item, "~"); hostName.MatchString(item) {
				p.domains = append(p.domains, normalizeName(item))
			} else if item != "." {
				return errors.New("DNS must list addresses and domains")
			}
		}
	case "mtu":
		if p.mtu, err = strconv.Atoi(value); err != nil || p.mtu < 576 || p.mtu > 9000 {
			return errors.New("MTU must be a number from 576 to 9000")
		}
	case "listenport", "fwmark", "table", "saveconfig", "preup", "postup", "predown", "postdown",
		"includedapplications", "excludedapplications":
		// These set up a machine's own interface. No command of a profile is ever run.
	default:
		return errors.New("[Interface] has no such setting; it takes PrivateKey, Address, DNS and MTU")
	}
	return nil
}

func (p *peer) set(name, value string) (err error) {
	switch name {
	case "publickey":
		if p.publicKey != nil {
			return errors.New("PublicKey is given twice; each peer needs its own [Peer] line")
		}
		p.publicKey, err = parseKey("PublicKey", value)
		return err
	case "presharedkey":
		return p.presharedKey.set(presharedKeyName, value)
	case "allowedips":
		prefixes, err := parsePrefixes("AllowedIPs", value)
		for _, prefix := range prefixes {
			p.routes = append(p.routes, prefix.Masked())
		}
		return err
	case "endpoint":
		host, portText, _ := net.SplitHostPort(value)
		port, err := strconv.ParseUint(portText, 10, 16)
		if _, notAddress := netip.ParseAddr(host); err != nil || port == 0 || notAddress != nil && !hostName.MatchString(host) {
			return errors.New("the Endpoint must be a host and a port, such as vpn.example.com:51820")
		}
		p.host, p.port = host, uint16(port)
	case "persistentkeepalive":
		seconds, err := strconv.ParseUint(value, 10, 16)
		if err != nil && !strings.EqualFold(value, "off") {
			return errors.New("PersistentKeepalive must be a number of seconds, or off")
		}
		p.keepalive = min(cmp.Or(int(seconds), maxKeepalive), maxKeepalive)
	default:
		return errors.New("[Peer] has no such setting; it takes PublicKey, PresharedKey, AllowedIPs, Endpoint and PersistentKeepalive")
	}
	return nil
}

func parsePrefixes(name, list string) (prefixes []netip.Prefix, err error) {
	for _, item := range splitList(list) {
		if address, err := netip.ParseAddr(item); err == nil {
			item = fmt.Sprintf("%s/%d", address, address.BitLen())
		}
		prefix, err := netip.ParsePrefix(item)
		if err != nil {
			return nil, fmt.Errorf("%s must list addresses such as 10.0.0.2/32, with commas between them", name)
		}
		prefixes = append(prefixes, prefix)
	}
	return prefixes, nil
}

func (p *Profile) check() error {
	if len(p.addresses) == 0 {
		return invalidProfile("The profile's [Interface] has no Address.")
	}
	if len(p.peers) == 0 {
		return invalidProfile("The profile has no [Peer].")
	}
	for i, peer := range p.peers {
		switch {
		case peer.publicKey == nil:
			return invalidProfile("Peer %d of the profile has no PublicKey.", i+1)
		case peer.host == "":
			return invalidProfile("Peer %d of the profile has no Endpoint. Use a client's profile, not the server's.", i+1)
		case len(peer.routes) == 0:
			return invalidProfile("Peer %d of the profile has no AllowedIPs, so nothing would go through it.", i+1)
		}
	}
	return nil
}

const (
	privateKeyName   = "PrivateKey"
	presharedKeyName = "PresharedKey"
)

// Keys are secrets given separately from the profile, in base64. Each replaces the profile's own.
type Keys struct{ PrivateKey, PresharedKey string }

type secret struct {
	// needed says that the profile has a line for it, perhaps with a placeholder.
	needed bool
	key    []byte
}

// placeholder matches what stands for a key in a template: nothing, <key>, (hidden), ${KEY}, YOUR_KEY or REDACTED.
var placeholder = regexp.MustCompile(`^([<(\[{$*%.].*|[A-Z_ -]*|[a-z_ -]*)$`)

func (s *secret) set(name, value string) (err error) {
	if s.needed {
		return fmt.Errorf("%s is given twice", name)
	}
	s.needed = true
	if s.key, err = parseKey(name, value); placeholder.MatchString(value) {
		return nil
	}
	return err
}

func parseKey(name, text string) ([]byte, error) {
	// A double click selects a key without its final =.
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimFunc(text, isBlank), "="))
	if err != nil || len(key) != 32 {
		return nil, fmt.Errorf("%s must be 44 characters of base64; copy it again", name)
	}
	return key, nil
}

func (p *Profile) applyKeys(keys Keys) error {
	var missing []string
	apply := func(s *secret, name, field, given string) (err error) {
		if strings.TrimFunc(given, isBlank) != "" {
			if s.key, err = parseKey(name, given); err != nil {
				return fault.New(fault.Invalid, "invalid_key", "%v.", err).At(field)
			}
		}
		if s.needed && s.key == nil && !slices.Contains(missing, name) {
			missing = append(missing, name)
		}
		return nil
	}
	p.privateKey.needed = true
	if err := apply(&p.privateKey, privateKeyName, "private_key", keys.PrivateKey); err != nil {
		return err
	}
	for _, peer := range p.peers {
		if err := apply(&peer.presharedKey, presharedKeyName, "preshared_key", keys.PresharedKey); err != nil {
			return err
		}
	}
	if missing != nil {
		return missingError(missing)
	}
	return nil
}

type missingError []string

func (e missingError) Error() string { return e.Unwrap().Error() }

func (e missingError) Unwrap() error {
	return fault.New(fault.Invalid, "missing_secret", "The VPN profile lacks its %s.", strings.Join(e, " and ")).At("profile")
}

// Missing returns the secrets whose absence made ParseProfile fail: PrivateKey, PresharedKey, both or none.
func Missing(err error) []string {
	names, _ := errors.AsType[missingError](err)
	return names
}
