// Package distinct refuses a new name that differs from an existing one only in letter case,
// since people take the two for the same thing.
//
// A unique index cannot do this. Pairs that are already stored must keep working, so a name
// that exists as it is spelled always passes.
package distinct

import (
	"context"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
)

// Name is a name that something is about to be given.
type Name struct {
	// What is the kind of thing, such as "route", and Field is where a request has the name.
	What, Field, Text string
	// MayReuse says that the request may have meant the existing thing, as an upgrade of a connector does.
	MayReuse bool
}

// From returns a fault if the name is not among the others, but one of them is in another letter case.
func (n Name) From(others []string) error {
	twin := slices.IndexFunc(others, func(other string) bool { return strings.EqualFold(other, n.Text) })
	if twin < 0 || slices.Contains(others, n.Text) {
		return nil
	}
	remedy := "choose another name"
	if n.MayReuse {
		remedy = "use that spelling, or " + remedy
	}
	return fault.New(fault.Conflict, "already_exists",
		"%q differs from the %s %q only in upper and lower case; %s", n.Text, n.What, others[twin], remedy).At(n.Field)
}

// FromStored is From for the names that a query selects. Until tx ends, no other transaction can check a name of this kind.
func (n Name) FromStored(ctx context.Context, tx *sqlx.Tx, query string, args ...any) error {
	if err := postgres.Lock(ctx, tx, "names of", n.What); err != nil {
		return err
	}
	var others []string
	if err := tx.SelectContext(ctx, &others, query, args...); err != nil {
		return err
	}
	return n.From(others)
}
