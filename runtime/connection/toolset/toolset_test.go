package toolset

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

func capped(most int) string { return fmt.Sprintf(`{"maximum": %d}`, most) }

func TestNothingWidensWithoutAnAcceptance(t *testing.T) {
	random, offeredAgain := rand.New(rand.NewPCG(1, 1)), 0
	rarely := func() bool { return random.IntN(5) == 0 }
	for range 200 {
		var c content
		// strictest has the rules under which each operation was last offered, since the last acceptance.
		strictest := map[string]abi.Operation{}
		for range 12 {
			var offered abi.Toolset
			for _, name := range []string{"a", "b", "c"} {
				if !rarely() {
					offered.Operations = append(offered.Operations, abi.Operation{
						Name: name, Approval: rarely(), Writes: !rarely(), Scope: fmt.Sprint(rarely()), Path: fmt.Sprint(rarely()), Schema: capped(random.IntN(9)),
					})
				}
			}
			if c.offer(offered); rarely() {
				c.accept(nil)
				for _, operation := range offered.Operations {
					strictest[operation.Name] = operation
				}
				if set := c.set(1, ""); len(set.Held) > 0 || !reflect.DeepEqual(set.Operations, offered.Operations) {
					t.Fatalf("after accepting %v: %+v", offered, set)
				}
			}
			set := c.set(1, "")
			for _, is := range set.Operations {
				latest := byName(offered.Operations)[is.Name]
				is.Schema = min(is.Schema, cmp.Or(set.AcceptedSchemas[is.Name], is.Schema))
				was, known := strictest[is.Name]
				if !known && !is.Writes {
					t.Fatalf("the new read %v is offered", is)
				} else if known {
					offeredAgain++
				}
				for _, bound := range []abi.Operation{*latest, was} {
					if bound.Name != "" && (bound.Approval && !is.Approval || bound.Writes && !is.Writes || is.Schema > bound.Schema || is.Scope != bound.Scope || is.Path != bound.Path) {
						t.Fatalf("%v is looser than %v", is, bound)
					}
				}
				strictest[is.Name] = is
			}
		}
	}
	if offeredAgain < 1000 {
		t.Errorf("only %d cases", offeredAgain)
	}
}

func TestAForgottenWriteCannotReturnByItself(t *testing.T) {
	var c content
	c.offer(abi.Toolset{Operations: []abi.Operation{{Name: "refund", Writes: true, Approval: true, Schema: strings.Repeat(" ", maxRetired)}}})
	c.offer(abi.Toolset{})
	if c.offer(abi.Toolset{Operations: []abi.Operation{{Name: "refund", Writes: true}}}); len(c.Accepted) > 0 || len(c.Held) != 1 {
		t.Errorf("%d are accepted, and held are %v", len(c.Accepted), c.Held)
	}
}

func TestAConnectionOfTheReleaseGetsAToolset(t *testing.T) {
	ctx := t.Context()
	db := testenv.Must(postgres.Open(ctx, postgrestest.EmptyURL(t)))(t)
	defer db.Close()
	testenv.Check(t, db.MigrateTo(ctx, 8))
	connection := catalog.Fingerprint{ID: "shop", Generation: 2}
	testenv.Check(t, db.GetContext(ctx, &connection.Key, `
		INSERT INTO connections (id, generation, plugin, enabled, auto_reply, chat_approvals, agent, config, admission, allow_private, ca, instructions, routes, main_session_id)
		VALUES ('shop', 2, 'openapi', true, false, false, false, '{}', '{}', '{}', '', '', '{}', '') RETURNING key`), db.Migrate(ctx))

	store, now := Store{db}, time.Now()
	save := func(connection catalog.Fingerprint, began time.Time, operations ...abi.Operation) error {
		_, err := store.Save(ctx, connection, Reading{Offered: abi.Toolset{Operations: operations}, Source: "a", Began: began})
		return err
	}
	testenv.Check(t, save(connection, now,
		abi.Operation{Name: "read", Description: "a NUL: \x00", Schema: capped(1)}, abi.Operation{Name: "twice", Schema: "{}"}, abi.Operation{Name: "twice", Schema: "{}"},
		abi.Operation{Name: "quoted", Schema: `{"maximum": "1200.5"}`}, abi.Operation{Name: "misspelt", Schema: `{"maxmum": 1}`}))
	// Neither a slower replica's older reading counts, nor one made with replaced settings.
	testenv.Check(t, save(connection, now.Add(-time.Second)))
	if err := save(catalog.Fingerprint{Key: connection.Key, Generation: 1}, now.Add(time.Second)); !errors.Is(err, ErrSavedAgain) {
		t.Errorf("got %v", err)
	}
	set := testenv.Must(store.Load(ctx, connection.Key))(t)
	if set.Version != 1 || len(set.Operations) != 1 || set.ByName["read"] == nil || len(set.Withheld) != 3 || !strings.Contains(set.Withheld["quoted"], "/maximum") {
		t.Errorf("got %+v", set)
	}
	// The release deletes a connection without knowing of the table.
	testenv.Must(db.ExecContext(ctx, `DELETE FROM connections`))(t)
}
