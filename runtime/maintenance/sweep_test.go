package maintenance_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

// fillBacklog stores old files, of which every tenth belongs to a queued send, and twelve queued sends for each file. The same
// conversation has a message without an answer for each file.
func fillBacklog(h *hosttest.Host, files int) {
	h.SQL(`INSERT INTO files (id, name, media_type, data, created_at)
		SELECT 'file' || n, 'a.txt', 'text/plain', 'x', now() - interval '30 days' FROM generate_series(1, $1::int) n`, files)
	h.SQL(`INSERT INTO inbox (connection, connection_key, message_id, conversation_id, sender_id, text, details, received_at)
		SELECT 'gone', 99, n, 'a', 'ann', 'hello', '{}', now() - interval '30 days' FROM generate_series(1, $1::int) n`, files)
	h.SQL(`INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key, created_at)
		SELECT 'gone', 99, 'a', 'a', 'ada', '', '', 'waiting', CASE WHEN n % 10 = 0 THEN json_build_array(json_build_object('handle', 'file' || n)) ELSE '[]' END,
			'', '', '', n, now() - interval '30 days'
		FROM generate_series(1, 12 * $1::int) n`, files)
}

const sweepPath = "/admin/api/retention/sweep"

// The work is counted in the pages that the database touched, which covers rows that were read and kept.
func TestASweepsWorkGrowsWithTheBacklog(t *testing.T) {
	t.Parallel()
	pagesFor := func(files int) (pages float64) {
		h := hosttest.Start(t)
		fillBacklog(h, files)
		db := postgrestest.Connect(t, h.Config.DatabaseURL)
		db.SetMaxOpenConns(1)
		db.MustExec(`SELECT pg_stat_reset()`)
		keepAWeek(h)
		last := h.WaitFor(sweepPath, "last.tables.#", "1").Is("last.tables.0.what", "Files", "last.tables.0.removed", fmt.Sprint(files*9/10)).Lacks(`"error"`)
		h.Stop()
		// A session reports its counts as it ends.
		testenv.Eventually(t, "the host's sessions have ended", func() (ended bool) {
			testenv.Check(t, db.Get(&ended, `SELECT count(*) <= 2 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`))
			return ended
		})
		testenv.Check(t, db.Get(&pages, `SELECT sum(heap_blks_read + heap_blks_hit + coalesce(idx_blks_read + idx_blks_hit, 0)) FROM pg_statio_user_tables`))
		t.Logf("%d files and %d sends: %.0f pages in %s", files, 12*files, pages, last.Get("last.ended_at").Time().Sub(last.Get("last.began_at").Time()))
		return pages
	}
	if small, large := pagesFor(1250), pagesFor(5000); small < 1250 || large > 6*small {
		t.Errorf("four times the backlog took %.1f times the work", large/small)
	}
}

func TestNoSweepIsReportedBeforeTheFirst(t *testing.T) {
	t.Parallel()
	// A first start may sweep at once, since it stores the default retention. A later one does not.
	h := hosttest.Start(t).Restart()
	h.SQL(`DELETE FROM last_sweep`)
	h.Get(sweepPath).Want(200).Lacks("last")
}

func TestATableThatFailsOrIsLockedSkipsNoOther(t *testing.T) {
	h, bot := startWithBot(t)
	other := h.Replica()
	exchange(h, bot, "a", "old words")
	h.Post("/api/v1/files?name=old.txt", "old file").Want(201)
	age(t, h)
	h.SQL(`CREATE TABLE pins (file text REFERENCES files); INSERT INTO pins SELECT id FROM files`)
	locker := postgrestest.Connect(t, h.Config.DatabaseURL).MustBegin()
	defer locker.Rollback() //nolint:errcheck // It only held the lock.
	locker.MustExec(`LOCK TABLE refused_senders`)

	keepAWeek(h)
	for _, replica := range []*hosttest.Host{h, other} {
		replica.WaitFor(sweepPath, `last.tables.#(error)#.table`, `["files","refused_senders"]`).Has("holds a lock", "foreign key").
			Is(`last.tables.#(table=="inbox").removed`, "1", `last.tables.#(table=="sessions").removed`, "1")
	}
	if log := h.Log() + other.Log(); !strings.Contains(log, "table=refused_senders") {
		t.Errorf("the failure was not logged:\n%s", log)
	}
}

func TestAPreviewCountsWhatTheSweepThenRemoves(t *testing.T) {
	h, bot := startWithBot(t)
	exchange(h, bot, "a", "old words")
	exchange(h, bot, "a", "more old words")
	fillBacklog(h, 20)
	age(t, h)
	const preview = "/admin/api/retention/preview"
	days := object{"messages_days": 7, "files_days": 7, "runs_days": 7, "logs_days": 15, "audit_days": 0}
	h.Operator("vic", "viewer").Post(preview, days).Fault(403, "forbidden")
	losses := h.Post(preview, days).Is("losses.#.table", `["files","inbox","outbox","refused_senders","sessions"]`, "losses.0.count", "18", "losses.1.count", "2")
	h.Get("/admin/api/retention").Is("files_days", "0")

	keepAWeek(h)
	swept := h.WaitFor(sweepPath, "last.tables.0.table", "files")
	for _, loss := range losses.Get("losses.#(count>0)#").Array() {
		swept.Is(`last.tables.#(table=="`+loss.Get("table").String()+`").removed`, loss.Get("count").String())
	}
	h.Post(preview, days).Is("losses.#", "0")
}

func TestTheUpkeepMigrationIndexesTheReleasesSends(t *testing.T) {
	t.Parallel()
	db := postgrestest.Connect(t, postgrestest.EmptyURL(t))
	testenv.Check(t, db.MigrateTo(t.Context(), 8))
	db.MustExec(`INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key)
		VALUES ('bot', 1, 'a', 'a', 'ada', '', '', '', '[{"handle":"one","name":"a\u0000"},{"handle":"two"}]', '', '', '', 'k')`)
	testenv.Check(t, db.Migrate(t.Context()))
	var handles string
	if testenv.Check(t, db.Get(&handles, `SELECT file_handles(files) FROM outbox`)); handles != "{one,two}" {
		t.Errorf("the send has the files %s", handles)
	}
}
