package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/connection/release"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
)

// printOutcome prints what a release has changed, and how much of that was checked.
func printOutcome(review release.Review) {
	printChanges(review)
	printList("Changed operations stay held on these connections, until someone with connections:write accepts them on the connection's page", review.Held)
	if review.Release == nil || len(review.Moves) == 0 {
		return
	}
	fmt.Printf("\nConnections that were checked: %d of %d\n", len(review.Moves)-len(review.Unchecked), len(review.Moves))
	printList("Not checked, so nothing shows that these work", review.Unchecked)
}

// printChanges prints how a version differs from the one that it replaces, and what that does to the connections.
func printChanges(review release.Review) {
	other := review.ComparedWith.Version
	printList("It asks for more than "+other, review.Widens)
	printList("It lacks what "+other+" has", review.Drops)
	printList("Compared with "+other, review.Doubts)
	var returns, rejects []string
	for _, back := range review.Returns {
		returns = append(returns, describeReturn(back))
	}
	printList("Connections that go back to it", returns)
	for _, use := range review.Rejects {
		rejects = append(rejects, use.Connection+": "+use.Cause)
	}
	printList("These connections need other settings to run on it", rejects)
}

var stateFates = map[messages.StateFate]string{
	messages.StateRestored:  "its state is as it was on this version",
	messages.StateUnchanged: "its state has not changed since",
	messages.StateKept:      "it keeps its present state",
	messages.StateDeleted:   "its state is reset",
}

func describeReturn(back release.Return) string {
	parts := []string{stateFates[back.State]}
	if back.NoRestorePoint {
		parts[0] = "it has no restore point for this version, and " + parts[0]
	}
	for _, name := range slices.Sorted(maps.Keys(back.Renamed)) {
		parts = append(parts, fmt.Sprintf("%s is renamed to %s, with its present value", name, back.Renamed[name]))
	}
	if len(back.Settings) > 0 {
		parts = append(parts, "these change back: "+strings.Join(back.Settings, ", "))
	}
	return back.Connection + ": " + strings.Join(parts, "; ")
}

func printOperations(operations release.Operations) {
	var lines []string
	for _, o := range operations.List {
		kind := "reads"
		if o.Writes {
			kind = "writes"
		}
		if o.Approval {
			kind += ", after an approval"
		}
		lines = append(lines, fmt.Sprintf("%s (scope %s) %s: %s", o.Name, o.Scope, kind, o.Requests))
	}
	if operations.Unknown != "" {
		lines = []string{"Not known: " + operations.Unknown}
	}
	printList("Operations", lines)
}

func printCapabilities(c pack.Capabilities) {
	printList("Network", c.Network)
	printList("Secrets", c.Secrets)
	printList("Webhooks", c.Inbound)
	printList("Also", c.Features)
}

func printList(heading string, lines []string) {
	if len(lines) > 0 {
		fmt.Printf("\n%s\n", heading)
	}
	for _, line := range lines {
		fmt.Println("  " + printable(line))
	}
}
