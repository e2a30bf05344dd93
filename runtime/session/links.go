package session

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

const linkCodeLifetime = 10 * time.Minute

// LinkCode is a one-time code. An operator sends it to a bot to prove that an account on the platform is theirs.
type LinkCode struct {
	Code      string `json:"code"`
	ExpiresIn int    `json:"expires_in"`
}

// NewLinkCode issues a code for the operator, which replaces any earlier one.
func (s *Store) NewLinkCode(ctx context.Context, by access.Caller) (LinkCode, error) {
	// A linked sender gets the operator's whole role, so a narrowed token must not create a link.
	if by.Name == access.Automation || !by.HasWholeRole() {
		return LinkCode{}, fault.New(fault.Forbidden, "forbidden", "sign in to the panel as a person to link a chat account")
	}
	code := rand.Text()[:16]
	_, err := s.db.ExecContext(ctx, `
		INSERT INTO link_codes VALUES ($1, $2, now() + $3 * interval '1 second')
		ON CONFLICT (operator) DO UPDATE SET hash = excluded.hash, expires_at = excluded.expires_at`, by.Name, access.Hash(code), linkCodeLifetime.Seconds())
	return LinkCode{code, int(linkCodeLifetime.Seconds())}, err
}

// Link links a sender to the operator who was issued the code, or returns a fault that can be shown in the chat. A
// refused attempt also uses up the code, since others in the chat may have read it.
func Link(ctx context.Context, tx *sqlx.Tx, connection *catalog.Connection, sender Author, code string) (operator string, err error) {
	err = tx.GetContext(ctx, &operator, `DELETE FROM link_codes WHERE hash = $1 AND expires_at > now() RETURNING operator`,
		access.Hash(strings.ToUpper(strings.TrimSpace(code))))
	refuse := func(why string) (string, error) { return "", fault.New(fault.Forbidden, "forbidden", "%s", why) }
	switch {
	case err != nil && !errors.Is(err, sql.ErrNoRows):
		return "", err
	case !connection.SenderLinks:
		return refuse("Accounts cannot be linked here. An admin can allow that in this connection's settings.")
	case !sender.Verified:
		return refuse("The platform does not vouch for who you are, so your account cannot be linked. Log in to it first.")
	case err != nil:
		return refuse("That code is wrong or has expired. Make a new one on your Account page.")
	}
	if _, err := tx.ExecContext(ctx, `
		INSERT INTO sender_links (connection_key, sender_id, operator) VALUES ($1, $2, $3)
		ON CONFLICT (connection_key, sender_id) DO UPDATE SET operator = $3, linked_at = now()`, connection.Key, sender.SenderID, operator); err != nil {
		return "", err
	}
	return operator, audit.Record(ctx, tx, access.Operator(operator, "").Through(access.Via{Way: access.ViaChat}), "sender.link", connection.ID, audit.Detail{"sender_id": sender.SenderID})
}

// linkedOperator returns the operator that a sender is linked to, or the zero Caller.
func (s *Store) linkedOperator(ctx context.Context, q sqlx.QueryerContext, connectionKey int64, sender string) (access.Caller, error) {
	var names []string
	err := sqlx.SelectContext(ctx, q, &names, `SELECT operator FROM sender_links WHERE connection_key = $1 AND sender_id = $2`, connectionKey, sender)
	if err != nil || len(names) == 0 {
		return access.Caller{}, err
	}
	return s.operators.Current(ctx, q, names[0])
}

// SenderLink records that a sender on a connection is an operator.
type SenderLink struct {
	Connection string    `db:"connection" json:"connection"`
	SenderID   string    `db:"sender_id" json:"sender_id"`
	Operator   string    `db:"operator" json:"operator"`
	LinkedAt   time.Time `db:"linked_at" json:"linked_at"`
}

// SenderLinks is a list of links, by operator.
type SenderLinks struct {
	Links []SenderLink `json:"links"`
}

// Links lists the caller's own links, or with operators:read everyone's, on the connections in the caller's scope.
func (s *Store) Links(ctx context.Context, by access.Caller) (SenderLinks, error) {
	list := SenderLinks{Links: []SenderLink{}}
	err := s.db.SelectContext(ctx, &list.Links, `
		SELECT id AS connection, sender_id, operator, linked_at FROM sender_links JOIN connections ON key = connection_key
		WHERE (operator = $1 OR $2) AND `+access.InScopeSQL("id", 3)+` ORDER BY operator, id, sender_id`,
		by.OperatorName(), by.Can(access.OperatorsRead), by.Scope.Connections)
	return list, err
}

// Unlink removes one of the caller's own links, or with operators:write anyone's, on a connection in the caller's scope.
func (s *Store) Unlink(ctx context.Context, by access.Caller, connection, sender string) error {
	return s.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := tx.GetContext(ctx, new(string), `
			DELETE FROM sender_links USING connections WHERE key = connection_key AND id = $1 AND sender_id = $2
				AND (operator = $3 OR $4) AND `+access.InScopeSQL("id", 5)+` RETURNING id`,
			connection, sender, by.OperatorName(), by.Can(access.OperatorsWrite), by.Scope.Connections); err != nil {
			return postgres.IfNoRows(err, fault.NoSuch("link"))
		}
		return audit.Record(ctx, tx, by, "sender.unlink", connection, audit.Detail{"sender_id": sender})
	})
}

// UnlinkOperator removes an operator's link code, and every link that gives a sender their role.
func UnlinkOperator(ctx context.Context, tx *sqlx.Tx, name string) error {
	// The code goes first, so that a link which is being made with it has committed before the second statement looks.
	if _, err := tx.ExecContext(ctx, `DELETE FROM link_codes WHERE operator = $1`, name); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, `DELETE FROM sender_links WHERE operator = $1`, name)
	return err
}
