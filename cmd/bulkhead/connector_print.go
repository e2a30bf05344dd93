package main

import (
	"fmt"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
)

func printCapabilities(c pack.Capabilities) {
	printList("Network", c.Network)
	printList("Secrets", c.Secrets)
	printList("Webhooks", c.Inbound)
	printList("Also", c.Features)
}

// printChanges says what a version changes for the host.
func printChanges(v registry.Version) {
	printList("It asks for more than the version that it replaces", v.Widens)
	var rejects []string
	for _, use := range v.Rejects {
		rejects = append(rejects, use.Connection+": "+use.Cause)
	}
	printList("These connections do not run on it until they are saved again", rejects)
}

func printList(heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Printf("\n%s\n", heading)
	}
	for _, line := range lines {
		fmt.Println("  " + printable(line))
	}
}

// short is enough of a digest to name a version.
func short(digest string) string { return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:")) }
