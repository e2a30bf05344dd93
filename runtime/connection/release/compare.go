package release

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/bulkhead-host/bulkhead/runtime/connection/toolset"
	"github.com/bulkhead-host/bulkhead/runtime/connector/oci"
	"github.com/bulkhead-host/bulkhead/runtime/connector/pack"
	"github.com/bulkhead-host/bulkhead/runtime/connector/registry"
)

// Difference is how a version differs from the one that it would replace, in sentences.
type Difference struct {
	// Widens is what it asks for beyond that one.
	Widens []string `json:"widens,omitempty"`
	// Drops is what goes away.
	Drops []string `json:"drops,omitempty"`
	// Doubts say why it may not be that one's successor.
	Doubts []string `json:"doubts,omitempty"`

	// wider has the changes of operations that Widens lists.
	wider []toolset.Change
}

// offered is a version with its operations.
type offered struct {
	registry.Version
	offer registry.Offer
}

func compare(from, to offered) Difference {
	d := Difference{Widens: pack.Widens(from.Manifest, to.Manifest), Drops: pack.Drops(from.Manifest, to.Manifest), Doubts: doubts(from.Version, to.Version)}
	// Where either list needs a connection, each connection's toolset holds what widens.
	if from.offer.Unknown != "" || to.offer.Unknown != "" {
		return d
	}
	for _, change := range toolset.Compare(from.offer.Operations, to.offer.Operations) {
		if change.Widens {
			d.wider, d.Widens = append(d.wider, change), append(d.Widens, fmt.Sprintf("The operation %q: %s", change.Operation, change.Detail))
		} else if change.Kind == toolset.Removed {
			d.Drops = append(d.Drops, fmt.Sprintf("The operation %q.", change.Operation))
		}
	}
	return d
}

func doubts(from, to registry.Version) (sentences []string) {
	if isOlder(to, from) {
		sentences = append(sentences, fmt.Sprintf("It is older than %s.", from.Version))
	}
	switch {
	case from.Signer == "" || to.Signer == from.Signer:
	case to.Signer == "":
		sentences = append(sentences, fmt.Sprintf("It is not signed, and %s is signed by %s.", from.Version, signerOf(from)))
	default:
		sentences = append(sentences, fmt.Sprintf("It is signed by %s, and %s by %s.", signerOf(to), from.Version, signerOf(from)))
	}
	if sourceOf(to) != sourceOf(from) {
		sentences = append(sentences, fmt.Sprintf("It comes from %s, and %s from %s.", sourceOf(to), from.Version, sourceOf(from)))
	}
	return sentences
}

func signerOf(v registry.Version) string { return cmp.Or(v.TrustedAs, string(v.Signer)) }

func sourceOf(v registry.Version) string {
	if v.Bundled {
		return "Bulkhead itself"
	} else if v.Reference == "" {
		return "a file"
	}
	return oci.Repository(v.Reference)
}

// isOlder goes by the names of two versions where they have an order, and otherwise by when they were stored.
func isOlder(v, than registry.Version) bool {
	if order, ordered := compareNames(v.Version, than.Version); ordered {
		return order < 0
	}
	return v.UploadedAt != nil && than.UploadedAt != nil && v.UploadedAt.Before(*than.UploadedAt)
}

// compareNames orders semantic versions, and others that are only numbers, such as dates.
func compareNames(a, b string) (order int, ordered bool) {
	a, b = strings.TrimPrefix(a, "v"), strings.TrimPrefix(b, "v")
	if semver.IsValid("v"+a) && semver.IsValid("v"+b) {
		return semver.Compare("v"+a, "v"+b), true
	}
	first, second := numbersOf(a), numbersOf(b)
	return slices.Compare(first, second), first != nil && second != nil
}

func numbersOf(version string) (numbers []uint64) {
	version, _, _ = strings.Cut(version, "+")
	for part := range strings.FieldsFuncSeq(version, func(r rune) bool { return strings.ContainsRune("._-", r) }) {
		number, err := strconv.ParseUint(part, 10, 64)
		if err != nil {
			return nil
		}
		numbers = append(numbers, number)
	}
	return numbers
}
