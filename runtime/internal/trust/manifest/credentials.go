package manifest

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/bulkhead-host/bulkhead/abi"
)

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
	c.positionSuitsEndpoint(path, credential, c.m.Endpoints[credential.Endpoint].Socket)
	c.position(path, credential)
	c.basicOrOAuth(path, credential)
	if credential.Request != "" {
		c.path(at(path, "request"), credential.Request)
	}
	if credential.Format != "" {
		c.require(credential.PathPrefix == "" && credential.Sign == nil, at(path, "format"), "does not apply to path_prefix or sign; remove it")
		c.format(at(path, "format"), credential.Format)
	}
}

// positionSuitsEndpoint checks that the credential's position exists on this kind of endpoint.
func (c *checker) positionSuitsEndpoint(path string, credential abi.Credential, kind abi.SocketKind) {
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

// basicOrOAuth checks a credential whose value is derived from the secret.
func (c *checker) basicOrOAuth(path string, credential abi.Credential) {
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

const maxCaptureSeconds = 24 * 60 * 60

func (c *checker) capture(path string, capture abi.Capture) {
	c.exactlyOne(path, choice{"endpoint", capture.Endpoint != ""}, choice{"webhook", capture.Webhook})
	if capture.Webhook {
		c.require(c.m.Webhook != nil, at(path, "webhook"), `needs a "webhook" in the manifest`)
	} else {
		c.httpOrWebSocket(at(path, "endpoint"), capture.Endpoint)
		c.require(capture.Form == "", at(path, "form"), "applies only to a webhook; remove it")
	}
	if capture.Request != "" {
		c.require(len(c.m.Endpoints[capture.Endpoint].Methods) > 0, at(path, "request"), "applies only to an HTTP endpoint; remove it")
		c.path(at(path, "request"), capture.Request)
	}
	if capture.JSON != "" || capture.Form == "" {
		c.pointer(at(path, "json"), capture.JSON)
	}
	if capture.Parameter != "" {
		c.parameter(at(path, "parameter"), capture.Parameter)
	}
	if len(capture.Spend) == 0 {
		c.require(capture.Seal == "" && capture.TTLS == 0, at(path, "spend"), `must list a position; to discard the value, leave out "seal" and "ttl_s" too`)
		return
	}
	c.require(slices.Contains(c.m.Generated, capture.Seal), at(path, "seal"), `must name a secret in "generated"`)
	c.require(!c.isSentAsCredential(capture.Seal), at(path, "seal"), "names a secret that leaves the host; generate one for this alone")
	c.require(capture.TTLS > 0 && capture.TTLS <= maxCaptureSeconds, at(path, "ttl_s"), "must be between 1 and %d", maxCaptureSeconds)
	for i, spend := range capture.Spend {
		c.spend(item(at(path, "spend"), i), spend)
	}
}

func (c *checker) httpOrWebSocket(path, endpoint string) {
	c.reference(path, "endpoint", endpoint, c.endpoints)
	c.require(c.m.Endpoints[endpoint].Socket != abi.Lines, path, "must not be a lines socket")
}

func (c *checker) isSentAsCredential(secret string) bool {
	return slices.ContainsFunc(c.m.Credentials, func(credential abi.Credential) bool { return credential.Secret == secret })
}

func (c *checker) spend(path string, spend abi.Spend) {
	c.httpOrWebSocket(at(path, "endpoint"), spend.Endpoint)
	c.exactlyOne(path, choice{"query", spend.Query != ""}, choice{"path", spend.Path != ""})
	if spend.Query != "" {
		c.parameter(at(path, "query"), spend.Query)
		return
	}
	c.format(at(path, "path"), spend.Path)
	segments := strings.Split(spend.Path, "/")
	for i, segment := range segments {
		if segment == "{}" || segment == "*" {
			segments[i] = "x"
		}
	}
	c.path(at(path, "path"), strings.Join(segments, "/"))
}
