package messages

import (
	"context"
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
	searched := searchedSQL
	if r.Pattern() == "%%" {
		searched = `''`
	}
	return mask.search(ctx, o.db, r, `
		SELECT id, `+size+` AS size, `+searched+` AS searched FROM outbox
		WHERE `+condition+` AND id < $1 AND `+searched+` ILIKE $3 ORDER BY id DESC LIMIT $2`, by.Scope.Connections)
}

// Entries is a page of the outbox, newest first.
type Entries struct {
	Entries []Entry `json:"entries"`
	Next    string  `json:"next"`
	// Stuck counts the stuck entries of a list of queued or stuck ones, on all its pages and whatever the search.
	// Postponed counts those of them that wait out a delay, and so can be tried now.
	Stuck     int64 `db:"stuck" json:"stuck,omitempty"`
	Postponed int64 `db:"postponed" json:"postponed,omitempty"`
	// AsOf is when the list was read. As a Selection's QueuedBefore, it spares the entries that came later.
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
	if f.Status == string(Queued) || f.Status == stuckFilter {
		if err := o.countStuck(ctx, by, f.Connection, &list); err != nil {
			return list, err
		}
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

func (o *Outbox) countStuck(ctx context.Context, by access.Caller, connection string, list *Entries) error {
	condition, err := o.condition(ctx, by, Filter{Status: stuckFilter, Connection: connection}, 1)
	if err != nil {
		return err
	}
	return o.db.GetContext(ctx, list, `
		SELECT count(*) AS stuck, count(*) FILTER (WHERE due_at > now() AND connection_key NOT IN (SELECT key FROM `+stoppedConnectionsSQL+` stopped)) AS postponed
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
