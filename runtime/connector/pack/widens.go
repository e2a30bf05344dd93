package pack

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Widens describes what the next version asks for beyond the accepted one. If the list is empty,
// the new version needs no approval from an operator.
func Widens(accepted, next *abi.Manifest) []string {
	d, changes := describer{m: next}, []string{}
	for _, name := range slices.Sorted(maps.Keys(next.Endpoints)) {
		if !covers(accepted.Endpoints[name], next.Endpoints[name]) {
			changes = append(changes, d.endpoint(next.Endpoints[name]))
		}
	}
	for _, c := range next.Credentials {
		if !contains(accepted.Credentials, c) {
			changes = append(changes, d.credential(c))
		}
	}
	for _, c := range accepted.Credentials {
		if _, remains := next.Endpoints[c.Endpoint]; remains && !fillsPlaceOf(next.Credentials, c) {
			changes = append(changes, "The connector could send a value of its own where the host puts a secret now. This rule goes away: "+describer{m: accepted}.credential(c))
		}
	}
	changes = append(changes, captureChanges(accepted, next)...)
	if !reflect.DeepEqual(accepted.Webhook, next.Webhook) {
		changes = append(changes, d.inbound()...)
	}
	if !slices.Equal(manifest.SecretFields(accepted), manifest.SecretFields(next)) || !slices.Equal(accepted.Generated, next.Generated) {
		secrets := strings.Join(slices.Concat(manifest.SecretFields(next), next.Generated), ", ")
		changes = append(changes, "Its secrets are now: "+cmp.Or(secrets, "none")+".")
	}
	for _, field := range securityFields(next) {
		if now := manifest.Properties(next)[field]["default"]; !reflect.DeepEqual(manifest.Properties(accepted)[field]["default"], now) {
			changes = append(changes, fmt.Sprintf("The default of %q is now %v.", field, now))
		}
	}
	if next.Channel != nil && accepted.Channel == nil {
		changes = append(changes, "Carries messages.")
	}
	if next.Channel != nil && next.Channel.Approvals && (accepted.Channel == nil || !accepted.Channel.Approvals) {
		changes = append(changes, approvalsSentence)
	}
	if next.Tools != nil && !reflect.DeepEqual(accepted.Tools, next.Tools) {
		changes = append(changes, toolsSentence)
	}
	return append(changes, raisedLimits(accepted, next)...)
}

// fillsPlaceOf reports whether one of some credentials is the same as another, but for the name of its secret.
func fillsPlaceOf(credentials []abi.Credential, other abi.Credential) bool {
	return slices.ContainsFunc(credentials, func(c abi.Credential) bool {
		c.Secret = other.Secret
		return reflect.DeepEqual(c, other)
	})
}

func captureChanges(accepted, next *abi.Manifest) (changes []string) {
	for _, c := range next.Captures {
		if !contains(accepted.Captures, c) {
			changes = append(changes, describer{m: next}.capture(c))
		}
	}
	for _, c := range accepted.Captures {
		if !contains(next.Captures, c) {
			changes = append(changes, "The connector would see a value, since this no longer holds: "+describer{m: accepted}.capture(c))
		}
	}
	return changes
}

func contains[T any](list []T, item T) bool {
	return slices.ContainsFunc(list, func(other T) bool { return reflect.DeepEqual(other, item) })
}

func covers(accepted, next abi.Endpoint) bool {
	return accepted.Origin == next.Origin && accepted.Socket == next.Socket && reflect.DeepEqual(accepted.When, next.When) &&
		subset(next.Methods, accepted.Methods) &&
		(len(accepted.Paths) == 0 || len(next.Paths) > 0 && subset(next.Paths, accepted.Paths))
}

func subset(part, all []string) bool {
	return !slices.ContainsFunc(part, func(item string) bool { return !slices.Contains(all, item) })
}

// securityFields lists the settings that decide where a connection connects, or how it verifies webhooks.
func securityFields(m *abi.Manifest) []string {
	var fields []string
	add := func(when abi.When, names ...string) {
		fields = append(slices.AppendSeq(fields, maps.Keys(when)), names...)
	}
	for _, e := range m.Endpoints {
		add(e.When, e.Origin.Config, e.Origin.TLS)
	}
	for _, c := range m.Credentials {
		field, _ := manifest.NamedField(c.Header + c.Query)
		add(c.When, field)
		if c.OAuth != nil {
			add(nil, c.OAuth.TokenURL.Config)
		}
	}
	if hook := m.Webhook; hook != nil {
		add(hook.When)
		for _, route := range append([]abi.Route{{Verify: hook.Verify}}, hook.Routes...) {
			for _, proof := range route.Verify.Proofs {
				add(proof.When, proof.Ed25519)
			}
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func raisedLimits(accepted, next *abi.Manifest) (sentences []string) {
	before, after := manifest.Limits(accepted), manifest.Limits(next)
	raised := func(from, to int64, what string) {
		if to > from {
			sentences = append(sentences, fmt.Sprintf("May use %d %s, instead of %d.", to, what, from))
		}
	}
	raised(before.MemoryMiB, after.MemoryMiB, "MiB of memory")
	raised(before.ExecutionMS, after.ExecutionMS, "ms of execution in a call")
	raised(before.CallMS, after.CallMS, "ms for a whole call")
	raised(before.EnvelopeKiB, after.EnvelopeKiB, "KiB in one exchange with the host")
	raised(before.WebhookKiB, after.WebhookKiB, "KiB in a webhook's body")
	raised(before.StateKiB, after.StateKiB, "KiB of stored state")
	return sentences
}
