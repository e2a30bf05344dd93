package pack

import (
	"fmt"
	"maps"
	"slices"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/manifest"
)

// Drops describes what the accepted version has and the next one lacks.
func Drops(accepted, next *abi.Manifest) (sentences []string) {
	d := describer{m: accepted}
	for _, name := range slices.Sorted(maps.Keys(accepted.Endpoints)) {
		if !covers(next.Endpoints[name], accepted.Endpoints[name]) {
			sentences = append(sentences, d.endpoint(accepted.Endpoints[name]))
		}
	}
	for _, c := range accepted.Credentials {
		// Widens lists a credential whose endpoint remains.
		if _, remains := next.Endpoints[c.Endpoint]; !remains {
			sentences = append(sentences, d.credential(c))
		}
	}
	kept := describer{m: next}.inbound()
	sentences = append(sentences, slices.DeleteFunc(d.inbound(), func(s string) bool { return slices.Contains(kept, s) })...)
	sentences = append(sentences, channelDrops(accepted.Channel, next.Channel)...)
	if accepted.Tools != nil && next.Tools == nil {
		sentences = append(sentences, toolsSentence)
	}
	for _, name := range slices.Sorted(maps.Keys(manifest.Properties(accepted))) {
		if what := "setting"; manifest.Properties(next)[name] == nil {
			if slices.Contains(manifest.SecretFields(accepted), name) {
				what = "secret"
			}
			sentences = append(sentences, fmt.Sprintf("The %s %q.", what, name))
		}
	}
	return sentences
}

func channelDrops(accepted, next *abi.Channel) (sentences []string) {
	if accepted == nil {
		return nil
	} else if next == nil {
		return []string{"Carries messages."}
	}
	if accepted.Approvals && !next.Approvals {
		sentences = append(sentences, approvalsSentence)
	}
	if accepted.Files && !next.Files {
		sentences = append(sentences, "Sends files.")
	}
	for _, action := range accepted.Actions {
		if !slices.Contains(next.Actions, action) {
			sentences = append(sentences, fmt.Sprintf("The action %q.", action))
		}
	}
	return sentences
}
