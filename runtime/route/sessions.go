package route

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

// AgentSession is a local agent's right to act for one user.
type AgentSession struct {
	ID          int64             `db:"id" json:"id,string"`
	Client      string            `db:"client" json:"client_app_id"`
	Principal   catalog.Principal `db:"-" json:"principal"`
	Routes      pq.StringArray    `db:"routes" json:"routes"`
	Scopes      pq.StringArray    `db:"scopes" json:"scopes"`
	DeviceLabel string            `db:"device_label" json:"device_label"`
	// Active is false once it has expired or been revoked.
	Active    bool      `db:"active" json:"active"`
	CreatedAt time.Time `db:"created_at" json:"created_at"`
	ExpiresAt time.Time `db:"expires_at" json:"expires_at"`

	// These are the client's settings as they are now.
	ClientEnabled bool           `db:"enabled" json:"-"`
	ClientRoutes  pq.StringArray `db:"allowed_routes" json:"-"`
}

func (s *Store) selectSessions(ctx context.Context, rest string, args ...any) ([]AgentSession, error) {
	var rows []struct {
		AgentSession
		Stored postgres.JSON[catalog.Principal] `db:"principal"`
	}
	err := s.db.SelectContext(ctx, &rows, `
		SELECT id, client, principal, routes, scopes, device_label, NOT revoked AND expires_at > now() AS active, created_at, expires_at, enabled, allowed_routes
		FROM agent_sessions JOIN clients ON app_id = client `+rest, args...)
	sessions := make([]AgentSession, len(rows))
	for i, row := range rows {
		sessions[i] = row.AgentSession
		sessions[i].Principal = row.Stored.V
	}
	return sessions, err
}

var errNoSession = fault.New(fault.Unauthorized, "unauthorized", "the access token is missing, has expired or was revoked; refresh it, or log in again")

func (s *Store) activeSession(ctx context.Context, rest string, arg any) (AgentSession, error) {
	sessions, err := s.selectSessions(ctx, rest, arg)
	if err != nil {
		return AgentSession{}, err
	} else if len(sessions) == 0 || !sessions[0].Active {
		return AgentSession{}, errNoSession
	}
	return sessions[0], nil
}

// SessionByToken returns the agent session that has the access token.
func (s *Store) SessionByToken(ctx context.Context, token string) (AgentSession, error) {
	return s.activeSession(ctx, `WHERE access_hash = $1 AND access_expires_at > now()`, access.Hash(token))
}

// Session returns an agent session as it is now, if it is still active.
func (s *Store) Session(ctx context.Context, id int64) (AgentSession, error) {
	return s.activeSession(ctx, `WHERE id = $1`, id)
}

// Sessions returns a page of a client's agent sessions, newest first.
func (s *Store) Sessions(ctx context.Context, appID string, r page.Request) (list []AgentSession, next string, err error) {
	before, err := r.Descending()
	if err != nil {
		return nil, "", err
	}
	list, err = s.selectSessions(ctx, `
		WHERE $1 IN ('', client) AND id < $2 AND refresh_hash IS NOT NULL AND concat_ws(' ', device_label, principal) ILIKE $4 ORDER BY id DESC LIMIT $3`,
		appID, before, r.Limit+1, r.Pattern())
	list, next = page.Cut(r, list, func(a AgentSession) int64 { return a.ID })
	return list, next, err
}
