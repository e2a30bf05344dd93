package operator

import (
	"context"
	"crypto/subtle"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jmoiron/sqlx"
	"github.com/lib/pq"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/page"
)

// Token is a bearer token, without its value.
type Token struct {
	ID          int64          `db:"id" json:"id,string"`
	Operator    string         `db:"operator" json:"operator"`
	Name        string         `db:"name" json:"name"`
	Permissions pq.StringArray `db:"permissions" json:"permissions"`
	CreatedAt   time.Time      `db:"created_at" json:"created_at"`
	ExpiresAt   *time.Time     `db:"expires_at" json:"expires_at"`
}

const (
	tokenOwner   = `coalesce(operator, '` + access.Automation + `')`
	tokenColumns = `id, ` + tokenOwner + ` AS operator, name, permissions, created_at, expires_at`
)

// ByToken returns the caller for a bearer token. Its permissions are those of the token that the operator's role still has.
func (s *Store) ByToken(ctx context.Context, token string) (access.Caller, error) {
	hash := access.Hash(token)
	if subtle.ConstantTimeCompare(hash, s.adminToken) == 1 {
		caller, err := s.Current(ctx, s.db, access.Automation)
		return caller.Through(access.Via{Way: access.ViaAdminToken}), err
	}
	var o Operator
	var names pq.StringArray
	via := access.Via{Way: access.ViaToken}
	err := s.db.QueryRowContext(ctx, `
		SELECT coalesce(key, 0), `+tokenOwner+`, coalesce(role, $3), permissions, t.id, t.name
		FROM operator_tokens t LEFT JOIN operators o ON o.name = operator
		WHERE hash = $1 AND (expires_at IS NULL OR expires_at > now()) AND (operator IS NOT NULL OR admin_token = $2)`,
		hash, s.adminToken, access.Admin).Scan(&o.Key, &o.Name, &o.Role, &names, &via.TokenID, &via.Name)
	if err != nil {
		return access.Caller{}, postgres.IfNoRows(err, access.ErrUnauthorized)
	}
	granted := make([]access.Permission, len(names))
	for i, name := range names {
		granted[i] = access.Permission(name)
	}
	return o.caller().Narrow(granted).Through(via), nil
}

// TokenRequest asks for a token of the caller's own.
type TokenRequest struct {
	Name string `json:"name"`
	// Permissions defaults to all that the caller has.
	Permissions []access.Permission `json:"permissions,omitempty"`
	// ExpiresInDays defaults to never.
	ExpiresInDays int `json:"expires_in_days,omitempty"`
}

// IssuedToken has the token's value, which is shown only once.
type IssuedToken struct {
	Token
	Value string `json:"token"`
}

// requireTokenAccess keeps a leaked token from making others that outlive it.
func requireTokenAccess(by access.Caller) error {
	if by.SignedIn() {
		return nil
	}
	return by.Require(access.OperatorsWrite)
}

func (r *TokenRequest) check(by access.Caller) error {
	const maxName, maxDays = 120, 3650
	if r.Name = strings.TrimSpace(r.Name); r.Name == "" || utf8.RuneCountInString(r.Name) > maxName {
		return fault.Request("name", "give the token a name of up to %d characters", maxName)
	}
	if r.ExpiresInDays < 0 || r.ExpiresInDays > maxDays {
		return fault.Request("expires_in_days", "a token lasts 1 to %d days; leave this out for no end", maxDays)
	}
	if r.Permissions == nil {
		r.Permissions = by.Permissions
	} else if len(r.Permissions) == 0 {
		return fault.Request("permissions", "choose at least one permission")
	}
	for _, p := range r.Permissions {
		if !slices.Contains(access.Admin.Permissions(), p) {
			return fault.Request("permissions", "%.80q is not a permission", p)
		} else if err := by.Require(p); err != nil {
			return err
		}
	}
	r.Permissions = slices.Compact(slices.Sorted(slices.Values(r.Permissions)))
	return requireTokenAccess(by)
}

// IssueToken makes a token for the caller.
func (s *Store) IssueToken(ctx context.Context, by access.Caller, r TokenRequest) (issued IssuedToken, err error) {
	if err := r.check(by); err != nil {
		return issued, err
	}
	var hash []byte
	issued.Value, hash = access.NewToken("bht")
	err = s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// A reset ends the sign-in and then the tokens, so a request that began before it must not add one afterwards.
		if by.SignedIn() {
			if err := tx.GetContext(ctx, new(string), `SELECT operator FROM operator_sessions WHERE hash = $1 FOR SHARE`, by.CookieHash); err != nil {
				return postgres.IfNoRows(err, access.ErrUnauthorized)
			}
		}
		// Only the owner's tokens count, since they may not know the names of others'.
		name := distinct.Name{What: "token", Field: "name", Text: postgres.Text(r.Name)}
		if err := name.FromStored(ctx, tx, `SELECT name FROM operator_tokens WHERE `+tokenOwner+` = $1`, by.Name); err != nil {
			return err
		}
		if err := tx.GetContext(ctx, &issued.Token, `
			INSERT INTO operator_tokens (hash, operator, admin_token, name, permissions, expires_at)
			VALUES ($1, nullif($2, $3), CASE WHEN $2 = $3 THEN $4::bytea END, $5, $6, now() + nullif($7, 0) * interval '1 day')
			RETURNING `+tokenColumns,
			hash, by.Name, access.Automation, s.adminToken, postgres.Text(r.Name), pq.Array(r.Permissions), r.ExpiresInDays); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "token.create", r.Name, audit.Detail{"token_id": issued.ID, "permissions": r.Permissions, "expires_at": issued.ExpiresAt})
	})
	return issued, err
}

// TokenList is a page of tokens, newest first.
type TokenList struct {
	Tokens []Token `json:"tokens"`
	Next   string  `json:"next"`
}

// Tokens lists the caller's tokens, or everyone's for a caller who may read operators.
func (s *Store) Tokens(ctx context.Context, by access.Caller, r page.Request) (list TokenList, err error) {
	before, err := r.Descending()
	if err != nil {
		return list, err
	}
	err = s.db.SelectContext(ctx, &list.Tokens, `
		SELECT `+tokenColumns+` FROM operator_tokens WHERE id < $1 AND ($2 OR `+tokenOwner+` = $3)
			AND concat_ws(' ', name, `+tokenOwner+`, permissions) ~ $5 ORDER BY id DESC LIMIT $4`,
		before, by.Can(access.OperatorsRead), by.Name, r.Limit+1, r.Pattern())
	list.Tokens, list.Next = page.Cut(r, list.Tokens, func(t Token) int64 { return t.ID })
	return list, err
}

// RevokeToken ends one of the caller's tokens, or anyone's for a caller who may write operators.
func (s *Store) RevokeToken(ctx context.Context, by access.Caller, id string) error {
	if err := requireTokenAccess(by); err != nil {
		return err
	}
	number, _ := strconv.ParseInt(id, 10, 64) // no token has the number 0
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		var token Token
		err := tx.GetContext(ctx, &token, `DELETE FROM operator_tokens WHERE id = $1 AND ($2 OR `+tokenOwner+` = $3) RETURNING `+tokenColumns,
			number, by.Can(access.OperatorsWrite), by.Name)
		if err != nil {
			return postgres.IfNoRows(err, fault.NoSuch("token"))
		}
		if err := publishAccess(ctx, tx, token.Operator); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "token.revoke", token.Name, audit.Detail{"token_id": token.ID, "operator": token.Operator})
	})
}
