package manifest

import (
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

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
	c.require(!c.sends(capture.Seal), at(path, "seal"), "names a secret that leaves the host; generate one for this alone")
	c.require(capture.TTLS > 0 && capture.TTLS <= maxCaptureSeconds, at(path, "ttl_s"), "must be between 1 and %d", maxCaptureSeconds)
	for i, spend := range capture.Spend {
		c.spend(item(at(path, "spend"), i), spend)
	}
}

func (c *checker) httpOrWebSocket(path, endpoint string) {
	c.reference(path, "endpoint", endpoint, c.endpoints)
	c.require(c.m.Endpoints[endpoint].Socket != abi.Lines, path, "must not be a lines socket")
}

func (c *checker) sends(secret string) bool {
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
