package manifest

import (
	"net/http"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

func (c *checker) webhook(webhook *abi.Webhook) {
	c.when("webhook", webhook.When)
	c.verify("webhook.verify", webhook.Verify, http.MethodPost)
	declared := map[string]bool{http.MethodPost + " ": true}
	for i, route := range webhook.Routes {
		path := item("webhook.routes", i)
		c.method(at(path, "method"), route.Method)
		if route.Path != "" {
			c.path(at(path, "path"), route.Path)
			c.require(!strings.HasSuffix(route.Path, "/"), at(path, "path"), `must not end in "/"; leave it out for the connection's own address`)
		}
		key := route.Method + " " + route.Path
		c.require(!declared[key], path, "has the method and path of another route, or of the webhook itself; remove it")
		declared[key] = true
		c.verify(at(path, "verify"), route.Verify, route.Method)
	}
}

func (c *checker) verify(path string, v abi.Verify, method string) {
	c.require(v.None || len(v.Proofs) > 0, path, `must describe a signature or a token, or be "none" to accept requests from anyone`)
	for i, proof := range v.Proofs {
		if len(v.Proofs) == 1 {
			c.proof(path, proof, method)
		} else {
			c.proof(item(path, i), proof, method)
		}
	}
}

func (c *checker) proof(path string, proof abi.Proof, method string) {
	c.when(path, proof.When)
	c.exactlyOne(path, choice{"equals", proof.Equals != ""}, choice{"hmac", proof.HMAC != ""}, choice{"ed25519", proof.Ed25519 != ""})
	switch {
	case proof.Equals != "":
		c.token(path, proof)
		return
	case proof.HMAC != "":
		c.secret(at(path, "hmac"), proof.HMAC)
	case !has(c.secrets, proof.Ed25519):
		c.setting(at(path, "ed25519"), proof.Ed25519, "string")
	}
	c.require(proof.Query == "", at(path, "query"), `applies only to "equals"; a signature comes in a header`)
	c.require(proof.Covers == "" || proof.Covers == abi.CoversSent || proof.Covers == abi.CoversUnpacked,
		at(path, "covers"), "must be %q, for a compressed body as it arrives, or %q", abi.CoversSent, abi.CoversUnpacked)
	c.signature(path, proof.Signature)
	c.require(method == http.MethodGet || strings.Contains(proof.Signed, "{body}"),
		at(path, "signed"), "must hold {body}, or anyone who saw one request could send any other")
	c.require(proof.Timestamp == nil || strings.Contains(proof.Signed, "{timestamp}"),
		at(path, "signed"), "must hold {timestamp}, or an old request could be sent again with a new time")
}

func (c *checker) token(path string, proof abi.Proof) {
	c.secret(at(path, "equals"), proof.Equals)
	c.exactlyOne(path, choice{"header", proof.Header != ""}, choice{"query", proof.Query != ""})
	if proof.Header != "" {
		c.header(at(path, "header"), proof.Header)
	} else {
		c.parameter(at(path, "query"), proof.Query)
	}
	c.require(proof.Covers == "" && proof.Signature == abi.Signature{Header: proof.Header, Prefix: proof.Prefix},
		path, `compares a token, so besides "equals" it may have only when, header, query and prefix`)
}

func (c *checker) signature(path string, signature abi.Signature) {
	c.header(at(path, "header"), signature.Header)
	if signature.Timestamp != nil {
		c.header(at(path, "timestamp.header"), signature.Timestamp.Header)
	}
	err := verify.Check(signature)
	c.require(err == nil, path, "is not a usable signature: %v", err)
}
