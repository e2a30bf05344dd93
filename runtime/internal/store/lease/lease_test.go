package lease_test

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

func TestOnlyWhatAnExpiredReplicaLeftOpenIsEnded(t *testing.T) {
	url := postgrestest.URL(t)
	frozen, live := postgrestest.Connect(t, url), postgrestest.Connect(t, url)
	hold := func(db *postgres.DB, name string) *sqlx.Tx {
		tx := db.MustBegin()
		t.Cleanup(func() { _ = tx.Rollback() })
		tx.MustExec(`SET LOCAL idle_in_transaction_session_timeout = 0`)
		testenv.Check(t, postgres.Lock(t.Context(), tx, name))
		return tx
	}
	abandoned, unrelated := hold(frozen, "abandoned"), hold(live, "unrelated")
	live.MustExec(`INSERT INTO replicas (id, expires_at, mark) VALUES ('frozen', now(), $1)`, frozen.PoolID())
	resumed := hold(frozen, "resumed")

	keeper := testenv.Must(lease.NewKeeper(t.Context(), live, slog.Default(), lease.Identity{}, false))(t)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { keeper.Run(ctx) })
	testenv.Eventually(t, "only the live replica is listed, with its pool id", func() (only bool) {
		return live.Get(&only, `SELECT array_agg(mark) = ARRAY[$1::bigint] FROM replicas`, live.PoolID()) == nil && only
	})

	hold(live, "abandoned")
	if err := abandoned.Commit(); !postgres.Unavailable(err) {
		t.Errorf("the abandoned transaction's commit gave %v", err)
	}
	for name, tx := range map[string]*sqlx.Tx{"another replica's": unrelated, "a later": resumed} {
		if err := tx.Commit(); err != nil {
			t.Errorf("%s transaction was ended: %v", name, err)
		}
	}
}
