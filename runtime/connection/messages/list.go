package messages

import (
	"context"
	"strings"
	"time"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Filter chooses entries of the outbox. It never includes typing notices.
type Filter struct {
	// Status is a status, or "stuck". If it is empty, the entries are those that need attention.
	Status string `json:"status,omitempty"`
	// Connection is an id or a pinned name. If it is empty, the entries are those of every connection in the caller's scope.
	Connection string `json:"connection,omitempty"`
}

const stuckFilter = "stuck"

// condition returns the filter as SQL, which takes the caller's scope as the parameter with the given number.
func (o *Outbox) condition(ctx context.Context, by access.Caller, f Filter, scope int) (string, error) {
	var condition string
	switch Status(f.Status) {
	case "":
		condition = NeedsAttentionSQL
	case stuckFilter:
		condition = StuckSQL
	case Queued, Sent, Failed, Unknown, Cancelled:
		condition = `status = ` + pq.QuoteLiteral(f.Status) + ` AND action <> 'typing'`
	default:
		return "", fault.Request("status", `"status" must be queued, stuck, sent, failed, unknown or cancelled`)
	}
	if f.Connection != "" {
		ref, err := catalog.Find(ctx, o.db, by, f.Connection)
		if err != nil {
			return "", err
		}
		condition += ` AND connection = ` + pq.QuoteLiteral(ref.ID) + ` AND connection_key = ANY(` + postgres.KeysSQL([]int64{ref.Key}) + `)`
	}
	return condition + ` AND ` + access.InScopeSQL(entryConnectionSQL, scope), nil
}

// searchedSQL is what the Outbox page shows of an entry. A file's name is stored as text too, so it has no NUL.
var searchedSQL = `concat_ws(' ', ` + entryConnectionSQL + `, conversation_id, ` + ConversationNameSQL("outbox") + `, author, action, status,
	CASE WHEN status = 'unknown' THEN 'may not have arrived' WHEN ` + StuckSQL + ` THEN 'stuck' END, ` + reasonSQL + `, text,
	(SELECT string_agg(file ->> 'name', ' ') FROM json_array_elements(files) file))`

// find returns the ids of a page of the entries that meet a condition, which takes the caller's scope as $4.
// size is the SQL for what an entry counts towards the page's limit of bytes.
func (o *Outbox) find(ctx context.Context, by access.Caller, mask masker, condition, size string, r page.Request) (ids []int64, next string, err error) {
	if err := r.CheckSearch(); err != nil {
		return nil, "", err
	}
	searched := searchedSQL
	if r.Pattern() == "" {
		searched = `''`
	}
	return mask.search(ctx, o.db, r, `
		SELECT id, `+size+` AS size, `+searched+` AS searched FROM outbox
		WHERE `+condition+` AND id < $1 AND `+searched+` ~ $3 ORDER BY id DESC LIMIT $2`, by.Scope.Connections)
}

// Entries is a page of the outbox, newest first.
type Entries struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next"`
	// The counts are of the entries that match the search, on all pages. A list of queued or stuck entries counts the Stuck ones.
	// Postponed counts those of them that wait out a delay, and so can be tried now.
	Stuck     int64 `db:"stuck" json:"stuck,omitempty"`
	Postponed int64 `db:"postponed" json:"postponed,omitempty"`
	// The list of those that need attention counts the Failed and the Unknown. Retryable counts those that RetryAll would take.
	Failed    int64 `db:"failed" json:"failed,omitempty"`
	Unknown   int64 `db:"unknown" json:"unknown,omitempty"`
	Retryable int64 `db:"retryable" json:"retryable,omitempty"`
	// AsOf is when the list was read. As a selection's QueuedBefore or FailedBefore, it spares the entries that came later.
	AsOf time.Time `json:"as_of"`
}

// List returns a page of the entries that a filter chooses.
func (o *Outbox) List(ctx context.Context, by access.Caller, f Filter, r page.Request) (list Entries, err error) {
	condition, err := o.condition(ctx, by, f, 4)
	if err != nil {
		return list, err
	}
	mask, err := newMasker(ctx, o.catalog)
	if err != nil {
		return list, err
	}
	if err := o.db.GetContext(ctx, &list.AsOf, `SELECT now()`); err != nil {
		return list, err
	}
	switch f.Status {
	case string(Queued), stuckFilter:
		err = o.countStuck(ctx, by, mask, f.Connection, r.Search, &list)
	case "":
		err = o.countUndelivered(ctx, by, mask, f.Connection, r.Search, &list)
	}
	if err != nil {
		return list, err
	}
	var ids []int64
	if ids, list.Next, err = o.find(ctx, by, mask, condition, `octet_length(text)`, r); err != nil {
		return list, err
	}
	if list.Entries, err = selectEntries(ctx, o.db, mask, `WHERE id = ANY($1) ORDER BY id DESC`, pq.Array(ids)); err != nil {
		return list, err
	}
	return list, o.addRetryRefusals(ctx, list.Entries)
}

// matching returns the condition for the entries that a filter and a search choose. It takes the caller's scope as $1.
func (o *Outbox) matching(ctx context.Context, by access.Caller, mask masker, f Filter, search string) (string, error) {
	if strings.TrimSpace(search) == "" {
		return o.condition(ctx, by, f, 1)
	}
	condition, err := o.condition(ctx, by, f, 4)
	if err != nil {
		return "", err
	}
	ids, _, err := o.find(ctx, by, mask, condition, `0`, page.Request{Limit: maxSelected, Search: search})
	return `id = ANY(` + postgres.KeysSQL(ids) + `) AND ` + access.InScopeSQL(entryConnectionSQL, 1), err
}

func (o *Outbox) countUndelivered(ctx context.Context, by access.Caller, mask masker, connection, search string, list *Entries) error {
	condition, err := o.matching(ctx, by, mask, Filter{Connection: connection}, search)
	if err != nil {
		return err
	}
	var groups []struct {
		Connection      string
		Failed, Unknown int64
	}
	if err := o.db.SelectContext(ctx, &groups, `
		SELECT `+pinnedSQL+` AS connection, count(*) FILTER (WHERE status = 'failed') AS failed, count(*) FILTER (WHERE status = 'unknown') AS unknown
		FROM outbox WHERE `+condition+` GROUP BY outbox.connection, connection_key`, by.Scope.Connections); err != nil {
		return err
	}
	for _, group := range groups {
		list.Failed, list.Unknown = list.Failed+group.Failed, list.Unknown+group.Unknown
		if err := o.CheckSending(ctx, o.db, group.Connection); err == nil {
			list.Retryable += group.Failed
		} else if fault.Code(err) == "" {
			return err
		}
	}
	return nil
}

func (o *Outbox) countStuck(ctx context.Context, by access.Caller, mask masker, connection, search string, list *Entries) error {
	condition, err := o.matching(ctx, by, mask, Filter{Status: stuckFilter, Connection: connection}, search)
	if err != nil {
		return err
	}
	return o.db.GetContext(ctx, list, `
		SELECT count(*) AS stuck, count(*) FILTER (WHERE due_at > clock_timestamp() AND connection_key NOT IN (SELECT key FROM `+stoppedConnectionsSQL+` stopped)) AS postponed
		FROM outbox WHERE `+condition, by.Scope.Connections)
}

// addRetryRefusals makes the checks of Retry, so that a page offers no retry that would be refused.
func (o *Outbox) addRetryRefusals(ctx context.Context, entries []Entry) error {
	connections := map[string]*catalog.Connection{}
	for i, e := range entries {
		if !e.NeedsAttention {
			continue
		}
		var err error
		if connections[e.ConnectionRef] == nil {
			connections[e.ConnectionRef], err = catalog.Hold(ctx, o.db, e.ConnectionRef)
		}
		if err == nil {
			err = o.checkRetry(ctx, o.db, connections[e.ConnectionRef], e)
		}
		if fault.Code(err) != "" {
			entries[i].RetryRefusal = err.Error()
		} else if err != nil {
			return err
		}
	}
	return nil
}
