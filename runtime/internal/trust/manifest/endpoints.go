package manifest

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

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

// A segment has the characters of RFC 3986, less ";" and "*": the one ends a
// segment on some servers, and the other would be taken for a wildcard.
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

func (c *checker) credential(path string, credential abi.Credential) {
	c.when(path, credential.When)
	c.exactlyOne(path, choice{"secret", credential.Secret != ""}, choice{"host", credential.Host != ""})
	if credential.Secret != "" {
		c.secret(at(path, "secret"), credential.Secret)
	} else {
		c.require(credential.Host == abi.HookURL, at(path, "host"), "must be %q", abi.HookURL)
	}
	c.reference(at(path, "endpoint"), "endpoint", credential.Endpoint, c.endpoints)
	c.exactlyOne(path,
		choice{"header", credential.Header != ""}, choice{"query", credential.Query != ""},
		choice{"path_prefix", credential.PathPrefix != ""}, choice{"json", credential.JSON != ""},
		choice{"line", credential.Line != ""}, choice{"sign", credential.Sign != nil})
	c.fit(path, credential, c.m.Endpoints[credential.Endpoint].Socket)
	c.position(path, credential)
	c.derivation(path, credential)
	if credential.Request != "" {
		c.path(at(path, "request"), credential.Request)
	}
	if credential.Format != "" {
		c.require(credential.PathPrefix == "" && credential.Sign == nil, at(path, "format"), "does not apply to path_prefix or sign; remove it")
		c.format(at(path, "format"), credential.Format)
	}
}

// derivation checks a value that is made from the secret.
func (c *checker) derivation(path string, credential abi.Credential) {
	if credential.Basic == "" && credential.OAuth == nil {
		return
	}
	c.exactlyOne(path, choice{"basic", credential.Basic != ""}, choice{"oauth", credential.OAuth != nil})
	c.require(credential.Header != "" && credential.Secret != "", path, `needs a "secret" and a "header" for basic or oauth`)
	oauth := credential.OAuth
	if oauth == nil {
		c.setting(at(path, "basic"), credential.Basic, "string")
		return
	}
	c.origin(at(path, "oauth.token_url"), oauth.TokenURL, "")
	c.setting(at(path, "oauth.client_id"), oauth.ClientID, "string")
	if oauth.Scope != "" {
		c.setting(at(path, "oauth.scope"), oauth.Scope, "string")
	}
}

// fit checks that the position exists on this kind of endpoint.
func (c *checker) fit(path string, credential abi.Credential, kind abi.SocketKind) {
	if kind == abi.Lines {
		c.require(credential.Line != "", path, `is for a lines socket, where the only position is "line"`)
		c.require(credential.Request == "", at(path, "request"), "does not apply to a lines socket; remove it")
	} else {
		c.require(credential.Line == "", at(path, "line"), `needs an endpoint with "socket": "lines"`)
	}
	switch {
	case credential.JSON != "" && kind == abi.WebSocket:
		c.require(len(credential.Frame) > 0, at(path, "frame"), `must say which frames get the credential, as in {"/op": 2}`)
		c.require(credential.Request == "", at(path, "request"), "does not apply to a frame; remove it")
	case credential.Frame != nil:
		c.require(false, at(path, "frame"), `applies only to a "json" credential of a WebSocket; remove it`)
	case credential.JSON != "":
		c.require(strings.Trim(credential.Request, "/") != "", at(path, "request"), "must name the path whose body gets the credential")
	}
	if credential.SASLPlain != "" {
		c.require(credential.Line != "", at(path, "sasl_plain"), `applies only to a "line" credential; remove it`)
		c.setting(at(path, "sasl_plain"), credential.SASLPlain, "string")
	}
}

func (c *checker) position(path string, credential abi.Credential) {
	switch field, fromConfig := NamedField(credential.Header + credential.Query); {
	case fromConfig:
		c.setting(path, field, "string")
	case credential.Header != "":
		c.outgoingHeader(at(path, "header"), credential.Header)
	case credential.Query != "":
		c.parameter(at(path, "query"), credential.Query)
	case credential.PathPrefix != "":
		c.format(at(path, "path_prefix"), credential.PathPrefix)
		c.path(at(path, "path_prefix"), strings.Replace(credential.PathPrefix, "{}", "x", 1))
		c.require(!strings.HasSuffix(credential.PathPrefix, "/"), at(path, "path_prefix"), `must not end in "/", since the path that follows starts with one`)
	case credential.JSON != "":
		c.pointer(at(path, "json"), credential.JSON)
		for _, pointer := range sortedKeys(credential.Frame) {
			c.pointer(at(path, "frame."+pointer), pointer)
			c.scalar(at(path, "frame."+pointer), credential.Frame[pointer])
		}
	case credential.Line != "":
		c.name(at(path, "line"), credential.Line)
		c.require(credential.Format != "", at(path, "format"), `must give the whole line, as in "PASS {}"`)
	case credential.Sign != nil:
		c.require(credential.Secret != "", at(path, "sign"), `needs a "secret" as its key`)
		c.signature(at(path, "sign"), *credential.Sign)
		c.outgoingHeader(at(path, "sign.header"), credential.Sign.Header)
		if timestamp := credential.Sign.Timestamp; timestamp != nil {
			c.outgoingHeader(at(path, "sign.timestamp.header"), timestamp.Header)
		}
	}
}

func (c *checker) format(path, format string) {
	c.require(strings.Count(format, "{}") == 1, path, `must hold "{}" exactly once, where the value goes`)
	c.require(!strings.ContainsFunc(format, unicode.IsControl), path, "must hold no line break or other control character")
}

func (c *checker) pointer(path, pointer string) {
	c.require(pointer != "" && jsontext.Pointer(pointer).IsValid(), path, `must be a JSON pointer, such as "/auth/token"`)
}

var parameterPattern = regexp.MustCompile(`^[A-Za-z0-9_.~$\[\]-]+$`)

func (c *checker) parameter(path, name string) {
	c.require(parameterPattern.MatchString(name), path, `must be the name of a query parameter, such as "access_token"`)
}

func (c *checker) header(path, name string) {
	c.require(httpguts.ValidHeaderFieldName(name), path, `must be the name of a header, such as "X-Api-Key"`)
}

func (c *checker) outgoingHeader(path, name string) {
	c.header(path, name)
	c.require(CredentialHeader(name), path, "names the header %q, which only the host sets; use another", name)
}
