package host_test

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// doctorFails reports whether a check of doctor's fails with the cause.
func doctorFails(t *testing.T, h *hosttest.Host, cause string) bool {
	return slices.ContainsFunc(host.Doctor(t.Context(), h.Config), func(f host.Finding) bool {
		return f.Status == "failed" && strings.Contains(f.Message, cause)
	})
}

func waitForLog(t *testing.T, h *hosttest.Host, pattern string) {
	t.Helper()
	line := regexp.MustCompile(pattern)
	testenv.Eventually(t, "the log has "+pattern, func() bool { return line.MatchString(h.Log()) })
}

func TestALockedTableIsLoggedAndFailsBothChecksUntilItIsFree(t *testing.T) {
	t.Parallel()
	url := postgrestest.URL(t)
	h := hosttest.Start(t, func(c *host.Config) { c.DatabaseURL = url + "&lock_timeout=100ms" })
	h.Connect("hooks", hosttest.WebhookConnection(""))
	other := postgrestest.Connect(t, url+"&idle_in_transaction_session_timeout=0").MustBegin()
	defer other.Rollback() //nolint:errcheck // It has ended, unless the test failed.
	other.MustExec(`LOCK TABLE inbox IN SHARE MODE`)

	first := h.Hook("hooks", "m1", say("c", "ann", "hello")).Fault(503, "unavailable").Header.Get("X-Request-Id")
	for range 4 {
		h.Hook("hooks", "m1", say("c", "ann", "hello")).Fault(503, "unavailable")
	}
	h.As("").Get("/readyz").Fault(503, "unavailable", "table inbox is locked")
	if !doctorFails(t, h, "table inbox is locked") {
		t.Error("doctor does not name the locked table")
	}
	waitForLog(t, h, `level=ERROR msg="the database takes no writes".*table inbox is locked`)
	failures := regexp.MustCompile(`level=WARN msg="a request failed".*/hooks/.*lock timeout.*`)
	if lines := failures.FindAllString(h.Log(), -1); len(lines) == 0 || len(lines) == 5 || !strings.Contains(lines[0], first) {
		t.Errorf("five refused webhooks, the first %s, logged %q", first, lines)
	}

	testenv.Check(t, other.Rollback())
	waitForLog(t, h, "takes writes again")
	h.As("").Get("/readyz").Want(200)
	if doctorFails(t, h, "") {
		t.Error("doctor still fails")
	}
	h.Hook("hooks", "m1", say("c", "ann", "hello")).Want(200)
	h.Stop()
	waitForLog(t, h, failures.String()+`repeats=\d`)
}

func TestRowsThatAnotherProgramHoldsMakeTheHostUnready(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	other := postgrestest.Connect(t, h.Config.DatabaseURL+"&idle_in_transaction_session_timeout=0").MustBegin()
	defer other.Rollback() //nolint:errcheck // It has ended, unless the test failed.
	// Without the advisory lock, the session is like psql's, and not a host's.
	other.MustExec(`SELECT pg_advisory_unlock_all(); SELECT FROM connections FOR UPDATE`)
	var sending sync.WaitGroup
	sending.Go(func() { h.Hook("hooks", "m1", say("c", "ann", "hello")) })
	h.As("").WaitFor("/readyz", "error", "unavailable").Has("rows in the database are locked by PostgreSQL process")
	testenv.Check(t, other.Rollback())
	sending.Wait()
	h.As("").WaitFor("/readyz", "status", "ready")
}

func TestAReadOnlyDatabaseIsLoggedAndFailsBothChecksUntilItTakesWrites(t *testing.T) {
	t.Parallel()
	h := hosttest.Start(t)
	h.Connect("hooks", hosttest.WebhookConnection(""))
	admin := postgrestest.Connect(t, h.Config.DatabaseURL).MustBegin()
	var database string
	testenv.Check(t, admin.Get(&database, `SELECT current_database()`))
	// As at a failover to a standby, the sessions end, and the new ones are read-only.
	admin.MustExec(`ALTER DATABASE ` + database + ` SET default_transaction_read_only = on; COMMIT; BEGIN`)
	admin.MustExec(`SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`)
	testenv.Check(t, admin.Commit())

	hosttest.Race(8, func(int) hosttest.Reply {
		return h.Hook("hooks", "m1", say("c", "ann", "hello")).Fault(503, "unavailable")
	})
	hosttest.Race(8, func(int) hosttest.Reply { return h.Get("/api/v1/messages") })
	h.As("").Get("/readyz").Fault(503, "unavailable", "read-only")
	if !doctorFails(t, h, "read-only") {
		t.Error("doctor passes")
	}
	waitForLog(t, h, `level=WARN msg="renewing leases failed".*read-only`)

	h.SQL(`BEGIN READ WRITE; ALTER DATABASE ` + database + ` RESET default_transaction_read_only; COMMIT`)
	h.As("").WaitFor("/readyz", "status", "ready")
	// The sessions that began meanwhile are still read-only, and none may be used again.
	for range 8 {
		h.Hook("hooks", "m1", say("c", "ann", "hello")).Want(200)
	}
	for range h.Runtime.DB.Stats().OpenConnections {
		session := testenv.Must(h.Runtime.DB.Conn(t.Context()))(t)
		defer session.Close()
		testenv.Must(session.ExecContext(t.Context(), `DELETE FROM claims WHERE false`))(t)
	}
}
