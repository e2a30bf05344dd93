package toolset

import (
	"context"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
)

// Readable returns those of the listed connections whose operations were read at the latest try.
func Readable(ctx context.Context, q sqlx.QueryerContext, connections []int64) (readable []int64, err error) {
	err = sqlx.SelectContext(ctx, q, &readable, `
		SELECT connection_key FROM toolsets WHERE connection_key = ANY($1) AND NOT coalesce(failed_at > checked_at, false)`, pq.Array(connections))
	return readable, err
}
