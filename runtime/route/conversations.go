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

// UseConversation returns the routes among a conversation's targets that the agent session may use, and its scopes
// there. If it has any route, the targets become read-only.
func (s *Store) UseConversation(ctx context.Context, session AgentSession, id string) (routes, scopes []string, err error) {
	var row struct {
		Targets postgres.JSON[[]Target] `db:"targets"`
		Fixed   bool                    `db:"fixed"`
		// Newer lists the routes that were made after the targets were chosen.
		Newer pq.StringArray `db:"newer"`
	}
	const columns = `targets, fixed, ARRAY(SELECT route_key FROM routes WHERE routes.id > routes_below) AS newer`
	id = postgres.Text(id)
	if err := s.db.GetContext(ctx, &row, `SELECT `+columns+` FROM agent_conversations WHERE id = $1`, id); err != nil {
		return nil, nil, postgres.IfNoRows(err, errNoConversation)
	}
	chosen, err := s.chosenLogin(ctx, session, row.Targets.V)
	if err == nil && !row.Fixed && chosen.ID != 0 {
		err = s.db.GetContext(ctx, &row, `UPDATE agent_conversations SET fixed = true WHERE id = $1 RETURNING `+columns, id)
	}
	routes = []string{}
	for _, target := range row.Targets.V {
		if target.Session == chosen.ID && !slices.Contains(row.Newer, target.Route) {
			routes = append(routes, target.Route)
		}
	}
	// A conversation's scope is fixed, so a later login cannot widen it.
	return routes, commonScopes(chosen.Scopes, session.Scopes), postgres.IfNoRows(err, errNoConversation)
}

// chosenLogin returns the login among the targets that an agent session stands for: itself, one that it has
// replaced, or else an earlier one of the same user, client and device. It is empty if there is none.
func (s *Store) chosenLogin(ctx context.Context, session AgentSession, targets []Target) (AgentSession, error) {
	var earlier pq.Int64Array
	for _, target := range targets {
		if target.Session == session.ID {
			return session, nil
		} else if target.Session < session.ID && access.Names(session.Routes).Contains(target.Route) {
			earlier = append(earlier, target.Session)
		}
	}
	logins, err := s.selectSessions(ctx, `WHERE id = ANY($1) AND client = $2 AND (replaced_by = $4 OR device_label = $3)
		ORDER BY replaced_by IS DISTINCT FROM $4, id DESC`, earlier, session.Client, session.DeviceLabel, session.ID)
	for _, login := range logins {
		if login.Principal.ID == session.Principal.ID && login.Principal.Tenant == session.Principal.Tenant && login.OperatorKey == session.OperatorKey {
			return login, nil
		}
	}
	return AgentSession{}, err
}

// commonScopes returns a list that covers exactly the scopes that both lists cover.
func commonScopes(a, b []string) []string {
	if slices.Equal(a, b) {
		return a
	}
	return slices.DeleteFunc(slices.Concat(a, b), func(scope string) bool { return !ScopeCovered(a, scope) || !ScopeCovered(b, scope) })
}
