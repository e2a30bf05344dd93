package grant

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/verify"
)

// ErrNoWebhook is the error for every address that accepts no webhook. It is always the same, so
// that an outsider cannot tell which connections exist.
var ErrNoWebhook = fault.New(fault.NotFound, "not_found", "no enabled connection accepts a webhook at this address with this method")

// Verify checks a webhook's signature or token, and then removes it from the request. r.Path is the
// part after the connection's address. The errors are faults that the sender may see.
func (g *Grant) Verify(r *verify.Request) error {
	declared := routes(g.Manifest, g.config)
	index := slices.IndexFunc(declared, func(route abi.Route) bool { return route.Method == r.Method && route.Path == r.Path })
	if index < 0 {
		return ErrNoWebhook
	}
	if declared[index].Verify.None {
		return nil
	}
	proof, ok := activeProof(declared[index].Verify, g.config)
	_, _, key := verificationKey(proof, g.config, g.secrets)
	if !ok || key == "" {
		return fault.New(fault.Unauthorized, "unauthorized", "this connection has no secret to verify the request with")
	}
	if err := verify.Verify(proof, key, *r, time.Now()); err != nil {
		return fault.New(fault.Unauthorized, "unauthorized", "%v", err)
	}
	verify.Strip(proof, r)
	return nil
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
