package attention

import (
	"os"
	"strconv"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres/postgrestest"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

func TestMain(m *testing.M) { os.Exit(postgrestest.Main(m)) }

func TestCountingReadsNoHistory(t *testing.T) {
	db := postgrestest.Connect(t, postgrestest.EmptyURL(t))
	testenv.Check(t, db.Migrate(t.Context()))
	// Each table gets the same number of rows. Only the first of each waits for a person.
	const rows = 5000
	db.MustExec(`CREATE TABLE numbers AS SELECT n, n::text AS id, n = 1 AS waits FROM generate_series(1, ` + strconv.Itoa(rows) + `) n;
		INSERT INTO chats (id, connection, connection_key, conversation_id, revision, flag) SELECT id, 'desk', 1, id, '', CASE WHEN waits THEN 'help' ELSE '' END FROM numbers;
		INSERT INTO sessions (id, chat) SELECT id, id FROM numbers;
		INSERT INTO runs (id, session, origin, author, message, thread_id, status, input, draft, held, due_at)
		SELECT id, id, 'channel', '{}', 0, '', CASE WHEN waits THEN 'queued' ELSE 'succeeded' END, '', waits, 'held once', now() FROM numbers;
		INSERT INTO approvals (id, kind, queued, authority, chat, session, run, asked_by, tool, card, handle, status, used, expires_at)
		SELECT id, 'tool', true, '', id, id, id, '', '', '', id, CASE WHEN waits THEN 'pending' ELSE 'approved' END, n > 2, now() + interval '1 hour' FROM numbers;
		INSERT INTO outbox (connection, connection_key, conversation_id, queue, author, thread_id, reply_to, text, files, action, message_id, request_hash, delivery_key, status, tries, dismissed)
		SELECT 'desk', 1, id, id, '', '', '', '', '[]', '', '', '', '', CASE WHEN n = 2 THEN 'queued' WHEN n % 2 = 1 THEN 'failed' ELSE 'sent' END, 1, NOT waits FROM numbers;
		INSERT INTO invocations (owner, id, request_hash, client, run, conversation, subject, route, tool, writes, state)
		SELECT '', id, '', '', id, '', '', '', '', true, CASE WHEN waits THEN 'reconciliation_required' ELSE 'done' END FROM numbers;
		ANALYZE`)
	var plan string
	testenv.Check(t, db.Get(&plan, `EXPLAIN (ANALYZE, FORMAT JSON) SELECT `+countsSQL+` FROM `+itemsSQL+` items`,
		itemArgs(access.Caller{Permissions: access.Admin.Permissions(), Scope: access.Unlimited})...))
	var read func(node gjson.Result) float64
	read = func(node gjson.Result) float64 {
		count := (node.Get("Actual Rows").Float() + node.Get("Rows Removed by Filter").Float()) * node.Get("Actual Loops").Float()
		for _, child := range node.Get("Plans").Array() {
			count += read(child)
		}
		return count
	}
	if count := read(gjson.Get(plan, "0.Plan")); count < 7 || count > rows/25 {
		t.Errorf("the count handled %.0f rows:\n%s", count, plan)
	}
}
