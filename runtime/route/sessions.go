package route

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strconv"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/operator"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"
	"golang.org/x/oauth2"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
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
	// Active is false once it has expired or been revoked, or its operator's password has changed.
	Active    bool      `db:"active" json:"active"`
	CreatedAt time.Time `db:"created_at" json:"created_at"`
	ExpiresAt time.Time `db:"expires_at" json:"expires_at"`

	// These are the client's current settings.
	ClientEnabled bool           `db:"enabled" json:"-"`
	ClientRoutes  pq.StringArray `db:"allowed_routes" json:"-"`
	ClientKey     int64          `db:"client_key" json:"-"`
	// ClientByName is true if the journal knows the client by its name alone.
	ClientByName bool `db:"client_by_name" json:"-"`
	// These are set if an operator authorized the session. The role is the one that they have now, as in Principal.
	OperatorKey  int64       `db:"operator_key" json:"-"`
	OperatorRole access.Role `db:"operator_role" json:"-"`
}

// activeSQL is an SQL condition on the table agent_sessions.
var activeSQL = `(NOT revoked AND expires_at > now() AND (operator IS NULL OR coalesce(password_digest = ` + operator.PasswordDigestSQL("operator") + `, false)))`

func (s *Store) selectSessions(ctx context.Context, clauses string, args ...any) ([]AgentSession, error) {
	var rows []struct {
		AgentSession
		Stored postgres.JSON[catalog.Principal] `db:"principal"`
	}
	err := s.db.SelectContext(ctx, &rows, `
		SELECT id, client, principal, `+sameRoutesSQL("agent_sessions.routes")+` AS routes, scopes, device_label, `+activeSQL+` AS active,
			agent_sessions.created_at, expires_at, enabled, allowed_routes, c.key AS client_key, c.journal_by_name AS client_by_name,
			coalesce(o.key, 0) AS operator_key, coalesce(o.role, '') AS operator_role
		FROM agent_sessions JOIN clients c ON app_id = client LEFT JOIN operators o ON o.name = operator `+clauses, args...)
	sessions := make([]AgentSession, len(rows))
	for i, row := range rows {
		sessions[i] = row.AgentSession
		sessions[i].Principal = row.Stored.V
		if row.OperatorKey != 0 {
			sessions[i].Principal.Roles = []string{string(row.OperatorRole)}
		}
	}
	return sessions, err
}

var (
	errInvalidToken   = fault.New(fault.Unauthorized, "unauthorized", "the access token is missing, has expired or was revoked; refresh it, or log in again")
	errUnknownSession = fault.NoSuch("agent session")
)

func (s *Store) activeSession(ctx context.Context, condition string, arg any) (AgentSession, error) {
	sessions, err := s.selectSessions(ctx, `WHERE `+activeSQL+` AND `+condition, arg)
	return postgres.First(sessions, err, errInvalidToken)
}

// SessionByToken returns the agent session that has the access token.
func (s *Store) SessionByToken(ctx context.Context, token string) (AgentSession, error) {
	return s.activeSession(ctx, `access_hash = $1 AND access_expires_at > now()`, access.Hash(token))
}

// Session returns an agent session, or the one that has replaced it, if that is still active.
func (s *Store) Session(ctx context.Context, id int64) (AgentSession, error) {
	return s.activeSession(ctx, `id = (SELECT coalesce(replaced_by, id) FROM agent_sessions WHERE id = $1)`, id)
}

// LoginStatus is what has become of a login.
type LoginStatus string

// The statuses of a login.
const (
	LoginActive  LoginStatus = "active"
	LoginExpired LoginStatus = "expired"
	LoginRevoked LoginStatus = "revoked"
	LoginRefused LoginStatus = "refused" // it is valid, but a rule keeps it from its route
)

// LoginReport is a login's status, with the cause unless it is active.
type LoginReport struct {
	Status LoginStatus `json:"status"`
	Detail string      `json:"detail"`
}

// LoginByRefreshToken returns the agent session that has or had the token, and its status. It does not spend the token.
func (s *Store) LoginByRefreshToken(ctx context.Context, token string) (id int64, report LoginReport, err error) {
	var row struct {
		ID                                        int64
		Revoked, Replaced, Expired, Active, Spent bool
	}
	err = s.db.GetContext(ctx, &row, `
		SELECT id, revoked, replaced_by IS NOT NULL AS replaced, expires_at <= now() AS expired, `+activeSQL+` AS active, refresh_hash <> $1 AS spent FROM agent_sessions
		WHERE refresh_hash = $1 OR id = (SELECT agent_session FROM spent_refresh_tokens WHERE hash = $1)`, access.Hash(token))
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return 0, LoginReport{LoginRevoked, "the host does not know this login; its client or its operator may have been removed"}, nil
	case err != nil:
		return 0, report, err
	case row.Replaced:
		report = LoginReport{LoginRevoked, "a later login has replaced it"}
	case row.Revoked:
		report = LoginReport{LoginRevoked, "the device was revoked, or logged out"}
	case row.Expired:
		report = LoginReport{LoginExpired, "it was not used for 30 days"}
	case !row.Active:
		report = LoginReport{LoginRevoked, "its operator's password was changed"}
	case row.Spent:
		report = LoginReport{LoginRevoked, "another copy of this login has replaced its tokens"}
	default:
		report.Status = LoginActive
	}
	return row.ID, report, nil
}

// Sessions returns a page of a client's agent sessions, newest first. It lists only those whose routes are all in the
// caller's scope, and none that was replaced.
func (s *Store) Sessions(ctx context.Context, by access.Caller, appID string, r page.Request) (list []AgentSession, next string, err error) {
	before, err := r.Descending()
	if err != nil {
		return nil, "", err
	}
	list, err = s.selectSessions(ctx, `
		WHERE $1 IN ('', client) AND id < $2 AND refresh_hash IS NOT NULL AND replaced_by IS NULL AND concat_ws(' ', device_label, principal) ~ $4
			AND `+access.AllInScopeSQL("routes", 5)+` ORDER BY id DESC LIMIT $3`,
		appID, before, r.Limit+1, r.Pattern(), by.Scope.Routes)
	list, next = page.Cut(r, list, func(a AgentSession) int64 { return a.ID })
	return list, next, err
}

const (
	accessTokenLifetime  = 15 * time.Minute
	refreshTokenLifetime = 30 * 24 * time.Hour
)

// TokenRequest exchanges a code or a refresh token.
type TokenRequest struct {
	GrantType    string `json:"grant_type"`
	ClientAppID  string `json:"client_app_id"`
	Code         string `json:"code,omitempty"`
	RedirectURI  string `json:"redirect_uri,omitempty"`
	CodeVerifier string `json:"code_verifier,omitempty"`
	RefreshToken string `json:"refresh_token,omitempty"`
	// Replaces, with a code, is the refresh token of the device's earlier login, which then ends.
	Replaces string `json:"replaces,omitempty"`
}

// Tokens are an agent session's credentials. Each refresh replaces both.
type Tokens struct {
	AccessToken  string `json:"access_token"`
	RefreshToken string `json:"refresh_token"`
	TokenType    string `json:"token_type"`
	ExpiresIn    int    `json:"expires_in"`
}

func invalidGrant(cause string) error {
	return fault.New(fault.Malformed, "invalid_grant", "%s; log in again", cause)
}

// redemption is the agent session that a code or refresh token belongs to, and whether the credential was used before.
type redemption struct {
	Session int64 `db:"agent_session"`
	Reused  bool  `db:"reused"`
}

// Exchange issues new tokens for a code or a refresh token. A second use of either means that it was copied, and revokes the session.
func (s *Store) Exchange(ctx context.Context, r TokenRequest) (tokens Tokens, err error) {
	redeem := map[string]func(context.Context, *sqlx.Tx, TokenRequest) (redemption, error){
		"authorization_code": redeemCode, "refresh_token": redeemRefreshToken,
	}[r.GrantType]
	if redeem == nil {
		return tokens, fault.New(fault.Malformed, "unsupported_grant_type", `"grant_type" must be "authorization_code" or "refresh_token"`).At("grant_type")
	}
	if r.Replaces != "" && r.GrantType != "authorization_code" {
		return tokens, fault.Request("replaces", `"replaces" goes only with the "grant_type" "authorization_code"`)
	}
	var found redemption
	err = s.change(ctx, func(tx *sqlx.Tx) error {
		if found, err = redeem(ctx, tx, r); err != nil {
			return err
		} else if found.Reused {
			return revoke(ctx, tx, access.Host, found.Session, "a credential was used twice")
		}
		if client, err := getClient(ctx, tx, clientColumns, r.ClientAppID); err != nil {
			return err
		} else if !client.Enabled {
			return ErrClientDisabled
		}
		if tokens, err = issueTokens(ctx, tx, found.Session); err != nil || r.Replaces == "" {
			return err
		}
		return replace(ctx, tx, r.Replaces, found.Session)
	})
	if err == nil && found.Reused {
		err = invalidGrant("this was used before, so its agent session has been revoked")
	}
	return tokens, err
}

// verifierPattern is that of RFC 7636, section 4.1. A shorter verifier could be guessed from its challenge.
var verifierPattern = regexp.MustCompile(`^[A-Za-z0-9._~-]{43,128}$`)

func redeemCode(ctx context.Context, tx *sqlx.Tx, r TokenRequest) (found redemption, err error) {
	if !verifierPattern.MatchString(r.CodeVerifier) {
		return found, invalidGrant(`"code_verifier" must be 43 to 128 letters, digits and "-._~"`)
	}
	if err := tx.GetContext(ctx, &found, `
		SELECT agent_session, status = 'used' AS reused FROM authorizations
		WHERE code_hash = $1 AND client = $2 AND redirect_uri = $3 AND code_challenge = $4 AND (status = 'used' OR expires_at > now()) FOR UPDATE`,
		access.Hash(r.Code), postgres.Text(r.ClientAppID), postgres.Text(r.RedirectURI), oauth2.S256ChallengeFromVerifier(r.CodeVerifier)); err != nil {
		return found, postgres.IfNoRows(err, invalidGrant("the code is unknown or has expired, or the client, redirect_uri or code_verifier is not the one that it was issued for"))
	}
	_, err = tx.ExecContext(ctx, `UPDATE authorizations SET status = 'used' WHERE code_hash = $1`, access.Hash(r.Code))
	return found, err
}

func redeemRefreshToken(ctx context.Context, tx *sqlx.Tx, r TokenRequest) (found redemption, err error) {
	hash, client := access.Hash(r.RefreshToken), postgres.Text(r.ClientAppID)
	err = tx.GetContext(ctx, &found, `
		WITH current AS (SELECT id FROM agent_sessions WHERE refresh_hash = $1 AND client = $2 FOR UPDATE)
		INSERT INTO spent_refresh_tokens (hash, agent_session) SELECT $1, id FROM current RETURNING agent_session, false AS reused`, hash, client)
	if errors.Is(err, sql.ErrNoRows) {
		err = tx.GetContext(ctx, &found, `
			SELECT agent_session, true AS reused FROM spent_refresh_tokens JOIN agent_sessions ON id = agent_session WHERE hash = $1 AND client = $2`, hash, client)
	}
	return found, postgres.IfNoRows(err, invalidGrant("the refresh token is unknown, or belongs to another client"))
}

func issueTokens(ctx context.Context, tx *sqlx.Tx, session int64) (Tokens, error) {
	accessToken, accessHash := access.NewToken("bhs")
	refreshToken, refreshHash := access.NewToken("bhr")
	if err := tx.GetContext(ctx, &session, `
		UPDATE agent_sessions SET access_hash = $2, access_expires_at = now() + $3 * interval '1 second',
			refresh_hash = $4, expires_at = now() + $5 * interval '1 second'
		WHERE id = $1 AND `+activeSQL+` RETURNING id`,
		session, accessHash, accessTokenLifetime.Seconds(), refreshHash, refreshTokenLifetime.Seconds()); err != nil {
		return Tokens{}, postgres.IfNoRows(err, invalidGrant("the agent session has expired or was revoked, or its operator's password was changed"))
	}
	return Tokens{accessToken, refreshToken, "Bearer", int(accessTokenLifetime.Seconds())}, nil
}

// replace ends the login that has or had the refresh token, if one has. If it was active, and the successor is for the
// same user and client, its calls and conversations go on under the successor.
func replace(ctx context.Context, tx *sqlx.Tx, token string, successor int64) error {
	var earlier struct {
		ID        int64
		Continues bool
		Principal postgres.JSON[catalog.Principal]
		Device    string
	}
	var later struct {
		Client, Operator string
		Principal        postgres.JSON[catalog.Principal]
	}
	if err := tx.GetContext(ctx, &later, `SELECT client, coalesce(operator, '') AS operator, principal FROM agent_sessions WHERE id = $1`, successor); err != nil {
		return err
	}
	if err := tx.GetContext(ctx, &earlier, `
		SELECT id, principal, device_label AS device, `+activeSQL+` AND client = $2 AND coalesce(operator, '') = $3 AS continues FROM agent_sessions
		WHERE (refresh_hash = $1 OR id = (SELECT agent_session FROM spent_refresh_tokens WHERE hash = $1)) AND NOT revoked FOR UPDATE`,
		access.Hash(token), later.Client, later.Operator); err != nil {
		return postgres.IfNoRows(err, nil)
	}
	user := earlier.Principal.V
	if earlier.Continues && user.ID == later.Principal.V.ID && user.Tenant == later.Principal.V.Tenant {
		if _, err := tx.ExecContext(ctx, `UPDATE agent_sessions SET replaced_by = $2 WHERE id = $1 OR replaced_by = $1`, earlier.ID, successor); err != nil {
			return err
		}
	}
	return revoke(ctx, tx, access.AgentSession(earlier.ID).OnDevice(user.String(), earlier.Device), earlier.ID, "a new login replaced it")
}

func revoke(ctx context.Context, tx *sqlx.Tx, by access.Caller, session int64, reason string) error {
	var ended struct {
		Client, Device string
		Principal      postgres.JSON[catalog.Principal]
	}
	if err := tx.GetContext(ctx, &ended, `UPDATE agent_sessions SET revoked = true WHERE id = $1 RETURNING client, principal, device_label AS device`, session); err != nil {
		return postgres.IfNoRows(err, errUnknownSession)
	}
	return audit.Record(ctx, tx, by, "agent.revoke", ended.Client,
		audit.Detail{"agent_session": strconv.FormatInt(session, 10), "user": ended.Principal.V.String(), "device": ended.Device, "reason": reason})
}

// Revoke ends an agent session for an operator. All of its routes must be in their scope.
func (s *Store) Revoke(ctx context.Context, by access.Caller, session int64) error {
	found, err := s.selectSessions(ctx, `WHERE id = $1`, session)
	if err != nil {
		return err
	} else if len(found) == 0 || by.Scope.Routes.Require(found[0].Routes...) != nil {
		return errUnknownSession
	}
	return s.change(ctx, func(tx *sqlx.Tx) error {
		// On a stale page, an operator must not be left thinking that the device is cut off.
		var replaced bool
		if err := tx.GetContext(ctx, &replaced, `SELECT replaced_by IS NOT NULL FROM agent_sessions WHERE id = $1 FOR UPDATE`, session); err != nil {
			return postgres.IfNoRows(err, errUnknownSession)
		} else if replaced {
			return fault.New(fault.Conflict, "login_replaced", "the device has logged in again, and is still logged in; reload the list, and revoke its new login")
		}
		return revoke(ctx, tx, by, session, "an operator revoked it")
	})
}

// RevokeByToken ends the agent session that has the access or refresh token, if one has.
// A spent refresh token counts too: its owner must be able to log out after a thief has used a copy.
func (s *Store) RevokeByToken(ctx context.Context, token string) error {
	return s.change(ctx, func(tx *sqlx.Tx) error {
		var session struct {
			ID        int64
			Principal postgres.JSON[catalog.Principal]
			Device    string
		}
		if err := tx.GetContext(ctx, &session, `
			SELECT id, principal, device_label AS device FROM agent_sessions
			WHERE ($1 IN (access_hash, refresh_hash) OR id = (SELECT agent_session FROM spent_refresh_tokens WHERE hash = $1)) AND NOT revoked`,
			access.Hash(token)); err != nil {
			return postgres.IfNoRows(err, nil)
		}
		return revoke(ctx, tx, access.AgentSession(session.ID).OnDevice(session.Principal.V.String(), session.Device), session.ID, "the agent logged out")
	})
}
