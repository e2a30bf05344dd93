package diagnostics

import (
	"context"
	"time"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
)

// Crash describes an input that a connector crashed on. It says no more than the connection's log does.
type Crash struct {
	ID int64 `db:"id" json:"id,string"`
	// At is the latest of the Times that this version crashed on the input.
	At      time.Time `db:"at" json:"at"`
	Times   int64     `db:"times" json:"times"`
	Op      string    `db:"op" json:"op"`
	Version string    `db:"version" json:"version"`
	Digest  string    `db:"digest" json:"digest"`
	Cause   string    `db:"cause" json:"cause"`
	// Size is the input's, in bytes. Kept is false if it was too large to keep.
	Size int64 `db:"size" json:"size"`
	Kept bool  `db:"kept" json:"kept"`
	// Unscreened is set if the input may hold the message of a sender who is not admitted.
	Unscreened bool `db:"unscreened" json:"unscreened"`
	// Needs is a permission that the caller lacks to read the input, or is empty.
	Needs string `db:"-" json:"needs"`
}

// Crashes are a connection's last crashes, newest first.
type Crashes struct {
	Crashes []Crash `json:"crashes"`
}

// missingPermission returns what the caller lacks to read an op's input. The host does not keep whose tool
// call it was, so its arguments need the permission to read anyone's.
func missingPermission(by access.Caller, op abi.Op) access.Permission {
	switch {
	case !by.Can(access.MessagesRead):
		return access.MessagesRead
	case op == abi.OpInvoke && !by.Can(access.ResultsRead):
		return access.ResultsRead
	}
	return ""
}

// unexpiredSQL hides what waits for the next sweep.
const unexpiredSQL = `connection_key = $1 AND at > now() - $2 * interval '1 day'`

// Crashes lists the inputs that a connection's connector crashed on, without their content.
func (s *Service) Crashes(ctx context.Context, by access.Caller, id string) (Crashes, error) {
	list := Crashes{Crashes: []Crash{}}
	connection, err := s.config.Catalog.Get(ctx, by, id)
	if err != nil {
		return list, err
	}
	err = s.config.DB.SelectContext(ctx, &list.Crashes, `
		SELECT id, at, times, op, version, digest, cause, size, sealed IS NOT NULL AS kept, unscreened
		FROM crashed_inputs WHERE `+unexpiredSQL+` ORDER BY at DESC, id DESC`, connection.Key, KeptDays)
	for i, crash := range list.Crashes {
		list.Crashes[i].Needs = string(missingPermission(by, abi.Op(crash.Op)))
	}
	return list, err
}

// Envelope returns a crashed input as the guest got it, in CBOR. Like a message, it is shown without any saved secret.
func (s *Service) Envelope(ctx context.Context, by access.Caller, id string, crash int64) ([]byte, error) {
	connection, err := s.config.Catalog.Get(ctx, by, id)
	if err != nil {
		return nil, err
	}
	var row struct {
		Op     abi.Op
		Sealed []byte
	}
	if err := s.config.DB.GetContext(ctx, &row, `SELECT op, sealed FROM crashed_inputs WHERE `+unexpiredSQL+` AND id = $3`, connection.Key, KeptDays, crash); err != nil {
		return nil, postgres.IfNoRows(err, fault.New(fault.NotFound, "not_found", "the connection has no such crash; it keeps its last %d, for %d days", maxCrashes, KeptDays))
	}
	if missing := missingPermission(by, row.Op); missing != "" {
		return nil, fault.New(fault.Forbidden, "forbidden", "reading the input of %s needs the permission %s", row.Op, missing)
	}
	if row.Sealed == nil {
		return nil, fault.New(fault.NotFound, "not_found", "this input was too large to keep")
	}
	envelope, err := s.config.Vault.Unseal(row.Sealed, binding(connection.Key, row.Op)...)
	if err != nil {
		return nil, fault.New(fault.Conflict, "unreadable", "this input cannot be decrypted").Because(err)
	}
	secrets, err := s.config.Catalog.Guard(ctx)
	if err != nil {
		return nil, err
	}
	envelope, _ = driver.RedactCBOR(secrets, envelope)
	return maskCredentials(envelope)
}

// Input is a call into a guest, for a person to read. Its byte strings are text, so bytes that are not UTF-8 are lost.
type Input struct {
	Op   string         `json:"op"`
	Args map[string]any `json:"args"`
}

// Input is Envelope for JSON.
func (s *Service) Input(ctx context.Context, by access.Caller, id string, crash int64) (input Input, err error) {
	envelope, err := s.Envelope(ctx, by, id, crash)
	if err == nil {
		err = abi.Unmarshal(envelope, &input)
	}
	bytesToText(input.Args)
	return input, err
}

func bytesToText(value any) any {
	switch value := value.(type) {
	case []byte:
		return string(value)
	case []any:
		for i, item := range value {
			value[i] = bytesToText(item)
		}
	case map[string]any:
		for key, item := range value {
			value[key] = bytesToText(item)
		}
	}
	return value
}

// DeleteCrash deletes a crashed input before its time. One that is already gone is no error.
func (s *Service) DeleteCrash(ctx context.Context, by access.Caller, id string, crash int64) error {
	return s.config.DB.Tx(ctx, func(tx *sqlx.Tx) error {
		connection, err := hold(ctx, tx, by, id)
		if err != nil {
			return err
		}
		var op string
		if err := tx.GetContext(ctx, &op, `DELETE FROM crashed_inputs WHERE connection_key = $1 AND id = $2 RETURNING op`, connection.Key, crash); err != nil {
			return postgres.IfNoRows(err, nil)
		}
		if err := audit.Record(ctx, tx, by, "connection.delete_crash", id, audit.Detail{"op": op}); err != nil {
			return err
		}
		return event.Publish(ctx, tx, event.ForConnections(event.Log, connection.Key)...)
	})
}
