package grant

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// ErrNoWebhook is the error for every address that accepts no webhook. It is always the same, so
// that an outsider cannot tell which connections exist.
var ErrNoWebhook = fault.New(fault.NotFound, "not_found", "no enabled connection accepts a webhook at this address with this method")

// Verify checks a webhook's signature or token, removes it from the request, and unpacks a compressed body.
// r.Path is the part after the connection's address. The errors are faults that the sender may see.
func (g *Grant) Verify(r *verify.Request) error {
	declared := routes(g.Manifest, g.config)
	index := slices.IndexFunc(declared, func(route abi.Route) bool { return route.Method == r.Method && route.Path == r.Path })
	if index < 0 {
		return ErrNoWebhook
	}
	compressed, err := verify.Compressed(*r)
	if err != nil {
		return err
	}
	if v := declared[index].Verify; v.None && compressed {
		err = g.unpack(r)
	} else if !v.None {
		err = g.checkProof(v, r, compressed)
	}
	if compressed {
		verify.DropEncodingHeaders(r)
	}
	return err
}

func (g *Grant) unpack(r *verify.Request) error {
	return verify.Unpack(r, int(manifest.Limits(g.Manifest).WebhookKiB<<10))
}

// checkProof unpacks a compressed body only after verification, unless the signature covers the unpacked bytes.
func (g *Grant) checkProof(v abi.Verify, r *verify.Request, compressed bool) error {
	proof, ok := activeProof(v, g.config)
	_, _, key := verificationKey(proof, g.config, g.secrets)
	if !ok || key == "" {
		return unauthorized("this connection has no secret to verify the request with")
	}
	unpackFirst, covered := compressed && proof.Covers == abi.CoversUnpacked, "the compressed bytes, as they were sent"
	if unpackFirst {
		covered = "the unpacked bytes"
		if err := verify.Plausible(proof, *r, time.Now()); err != nil {
			return unauthorized("%v", err)
		}
		if err := g.unpack(r); err != nil {
			return err
		}
	}
	if err := verify.Verify(proof, key, *r, time.Now()); compressed && errors.Is(err, verify.ErrMismatch) {
		return unauthorized("%v. The body is gzip, and this connection expects the signature to cover %s", err, covered)
	} else if err != nil {
		return unauthorized("%v", err)
	}
	verify.Strip(proof, r)
	if compressed && !unpackFirst {
		return g.unpack(r)
	}
	return nil
}

func unauthorized(format string, args ...any) error {
	return fault.New(fault.Unauthorized, "unauthorized", format, args...)
}

// Unverified reports whether the request's route accepts it without verification.
func (g *Grant) Unverified(r verify.Request) bool {
	return slices.ContainsFunc(routes(g.Manifest, g.config), func(route abi.Route) bool {
		return route.Method == r.Method && route.Path == r.Path && route.Verify.None
	})
}

// ReceivesWebhooks reports whether a connection with this configuration has a webhook address.
func ReceivesWebhooks(m *abi.Manifest, config map[string]any) bool {
	return len(routes(m, withDefaults(m, config))) > 0
}

func routes(m *abi.Manifest, config map[string]any) []abi.Route {
	if m.Webhook == nil || !conditionHolds(m.Webhook.When, config) {
		return nil
	}
	return append([]abi.Route{{Method: http.MethodPost, Verify: m.Webhook.Verify}}, m.Webhook.Routes...)
}

func activeProof(v abi.Verify, config map[string]any) (abi.Proof, bool) {
	index := slices.IndexFunc(v.Proofs, func(p abi.Proof) bool { return conditionHolds(p.When, config) })
	if index < 0 {
		return abi.Proof{}, false
	}
	return v.Proofs[index], true
}

func activeProofs(m *abi.Manifest, config map[string]any) []abi.Proof {
	var proofs []abi.Proof
	for _, route := range routes(m, config) {
		if proof, ok := activeProof(route.Verify, config); ok {
			proofs = append(proofs, proof)
		}
	}
	return proofs
}

// verificationKey returns the name, settings field and value of the key that verifies a webhook.
func verificationKey(proof abi.Proof, config map[string]any, secrets map[string]string) (name, field, key string) {
	if public, ok := config[proof.Ed25519].(string); ok {
		return proof.Ed25519, "config." + proof.Ed25519, public
	}
	name = cmp.Or(proof.Equals, proof.HMAC, proof.Ed25519)
	return name, "secrets." + name, secrets[name]
}
