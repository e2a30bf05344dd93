package pack

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/abi"
)

func (d describer) capture(c abi.Capture) string {
	source := "webhooks"
	if !c.Webhook {
		source = d.place(c.Endpoint) + c.Request
	}
	text := fmt.Sprintf("The value %q from %s is kept from the connector", strings.TrimSpace(c.Form+c.JSON+" "+c.Parameter), source)
	for _, spend := range c.Spend {
		text += fmt.Sprintf(", and may go to %s as %q for %d s", d.place(spend.Endpoint), cmp.Or(spend.Query, spend.Path), c.TTLS)
	}
	return text + "."
}

// captureChanges also lists a capture that is gone, since the guest would then see the value.
func captureChanges(accepted, next *abi.Manifest) (changes []string) {
	for _, c := range next.Captures {
		if !contains(accepted.Captures, c) {
			changes = append(changes, describer{m: next}.capture(c))
		}
	}
	for _, c := range accepted.Captures {
		if !contains(next.Captures, c) {
			changes = append(changes, "No longer so: "+describer{m: accepted}.capture(c))
		}
	}
	return changes
}
