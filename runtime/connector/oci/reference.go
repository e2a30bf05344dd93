package oci

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
	"strings"

	"oras.land/oras-go/v2/registry"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// Reference names a repository of a registry, and perhaps a tag or a digest.
type Reference struct {
	name      registry.Reference
	plainHTTP bool
}

// ParseReference reads registry/repository:tag or registry/repository@digest. TLS is used unless
// the registry is on loopback, and an http:// or https:// prefix overrides that. Errors do not
// quote the text, which may hold a password.
func ParseReference(text string) (Reference, error) {
	scheme, rest, found := strings.Cut(strings.TrimSpace(text), "://")
	if !found {
		scheme, rest = "oci", scheme
	}
	host, _, _ := strings.Cut(rest, "/")
	if strings.Contains(host, "@") && strings.Contains(rest, "/") {
		return Reference{}, fault.Request("reference", "leave the user name and password out of the reference, and give them separately")
	}
	name, err := registry.ParseReference(rest)
	// Docker would read a first component without a dot as a Docker Hub account, so it is refused as ambiguous.
	isHost := strings.ContainsAny(host, ".:") || host == "localhost" || found
	if err != nil || !isHost || scheme != "oci" && scheme != "http" && scheme != "https" {
		return Reference{}, fault.Request("reference",
			"a reference is a registry, a lower-case repository and a tag or digest, such as registry.example.com/team/hello:1.0.0")
	}
	hostname := (&url.URL{Host: host}).Hostname()
	address, _ := netip.ParseAddr(hostname) // a host name gives the zero address, which is not loopback
	return Reference{name, scheme == "http" || scheme == "oci" && (hostname == "localhost" || address.IsLoopback())}, nil
}

// Registry is the registry as the reference spells it.
func (r Reference) Registry() string { return r.name.Registry }

// Address is the host:port that is dialed.
func (r Reference) Address() string {
	server, port := url.URL{Host: r.name.Host()}, "443"
	if r.plainHTTP {
		port = "80"
	}
	return net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), port))
}

// Repository returns the registry and the repository that a valid reference names, without its tag and digest.
func Repository(reference string) string {
	parsed, err := ParseReference(reference)
	if err != nil {
		return reference
	}
	return strings.ToLower(parsed.name.Registry) + "/" + parsed.name.Repository
}
