package route

import (
	"context"
	"slices"

	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
)

// Target is a route, and the agent session whose account is used on it.
type Target struct {
	Session int64
	Route   string
}

var errNoConversation = fault.New(fault.NotFound, "not_found", "there is no such conversation; open a new one").At("conversation_id")

// OpenConversation records a local agent's conversation, and returns its id.
func (s *Store) OpenConversation(ctx context.Context, owner int64, targets []Target) (string, error) {
	id, _ := access.NewToken("bhv")
	_, err := s.db.ExecContext(ctx, `INSERT INTO agent_conversations (id, agent_session, targets) VALUES ($1, $2, $3)`, id, owner, postgres.AsJSON(targets))
	return id, err
}

// ReplaceTargets replaces the targets of a conversation that has not been used yet.
func (s *Store) ReplaceTargets(ctx context.Context, owner int64, id string, targets []Target) error {
	var fixed bool
	if err := s.db.GetContext(ctx, &fixed, `
		UPDATE agent_conversations SET targets = CASE WHEN fixed THEN targets ELSE $3 END,
			routes_below = CASE WHEN fixed THEN routes_below ELSE nextval('route_ids') END
		WHERE id = $1 AND agent_session = $2 RETURNING fixed`,
		id, owner, postgres.AsJSON(targets)); err != nil {
		return postgres.IfNoRows(err, errNoConversation)
	} else if fixed {
		return fault.New(fault.Conflict, "targets_fixed", "the conversation has been used, so its targets are fixed; open a new one")
	}
	return nil
}

// UseConversation returns the agent session's routes among a conversation's targets. If it has any, the targets become read-only.
func (s *Store) UseConversation(ctx context.Context, session int64, id string) (routes []string, err error) {
	var row struct {
		Targets postgres.JSON[[]Target] `db:"targets"`
		Fixed   bool                    `db:"fixed"`
		// Newer lists the routes that were made after the targets were chosen.
		Newer pq.StringArray `db:"newer"`
	}
	const columns = `targets, fixed, ARRAY(SELECT route_key FROM routes WHERE routes.id > routes_below) AS newer`
	id = postgres.Text(id)
	err = s.db.GetContext(ctx, &row, `SELECT `+columns+` FROM agent_conversations WHERE id = $1`, id)
	if err == nil && !row.Fixed && slices.ContainsFunc(row.Targets.V, func(t Target) bool { return t.Session == session }) {
		err = s.db.GetContext(ctx, &row, `UPDATE agent_conversations SET fixed = true WHERE id = $1 RETURNING `+columns, id)
	}
	routes = []string{}
	for _, target := range row.Targets.V {
		if target.Session == session && !slices.Contains(row.Newer, target.Route) {
			routes = append(routes, target.Route)
		}
	}
	return routes, postgres.IfNoRows(err, errNoConversation)
}
