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

// ErrNoWebhook is the one answer for every address that takes no webhook, so
// that a stranger cannot tell which connections exist.
var ErrNoWebhook = fault.New(fault.NotFound, "not_found", "no enabled connection takes a webhook at this address with this method")

// Verify checks a request's proof, and then removes it. r.Path is what follows
// the connection's address. Its errors are faults, fit for the sender.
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
	_, _, key := proofKey(proof, g.config, g.secrets)
	if !ok || key == "" {
		return fault.New(fault.Unauthorized, "unauthorized", "this connection has no secret to verify the request with")
	}
	if err := verify.Verify(proof, key, *r, time.Now()); err != nil {
		return fault.New(fault.Unauthorized, "unauthorized", "%v", err)
	}
	verify.Strip(proof, r)
	return nil
}

// Unverified reports whether the request's route takes it without a proof.
func (g *Grant) Unverified(r verify.Request) bool {
	return slices.ContainsFunc(routes(g.Manifest, g.config), func(route abi.Route) bool {
		return route.Method == r.Method && route.Path == r.Path && route.Verify.None
	})
}

// TakesWebhooks reports whether a connection with this configuration has a webhook address.
func TakesWebhooks(m *abi.Manifest, config map[string]any) bool {
	return len(routes(m, withDefaults(m, config))) > 0
}

func routes(m *abi.Manifest, config map[string]any) []abi.Route {
	if m.Webhook == nil || !holds(m.Webhook.When, config) {
		return nil
	}
	return append([]abi.Route{{Method: http.MethodPost, Verify: m.Webhook.Verify}}, m.Webhook.Routes...)
}

func activeProof(v abi.Verify, config map[string]any) (abi.Proof, bool) {
	index := slices.IndexFunc(v.Proofs, func(p abi.Proof) bool { return holds(p.When, config) })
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

// proofKey returns the name, field and value of what a proof is checked with.
func proofKey(proof abi.Proof, config map[string]any, secrets map[string]string) (name, field, key string) {
	if public, ok := config[proof.Ed25519].(string); ok {
		return proof.Ed25519, "config." + proof.Ed25519, public
	}
	name = cmp.Or(proof.Equals, proof.HMAC, proof.Ed25519)
	return name, "secrets." + name, secrets[name]
}
