package catalog

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/grant"
)

// A setting with an address that may hold a token is stored twice: masked in the config, where anyone may read it,
// and whole among the secrets, under this prefix and its name.
const sealedSetting = "config/"

// sealSettings returns the config with its masks, and the whole values that they stand for.
func sealSettings(m *abi.Manifest, whole map[string]any) (masked map[string]any, sealed secrets) {
	masked, sealed = grant.HideAddresses(m, whole), secrets{}
	for name, value := range whole {
		if text, isText := value.(string); isText && masked[name] != text {
			sealed[sealedSetting+name] = secret{value: text}
		}
	}
	return masked, sealed
}

// unsealSettings returns the config with the whole value of each setting that is given as it is saved, mask and all.
func unsealSettings(m *abi.Manifest, config, saved map[string]any, stored secrets) (map[string]any, error) {
	whole := maps.Clone(config)
	// A link's token was entered for the saved addresses, and must not follow a new one.
	moved := slices.ContainsFunc(keysOf(config, saved), func(name string) bool {
		return grant.IsAddress(m, name) && show(config[name]) != show(saved[name])
	})
	var unsealed []string
	for _, name := range slices.Sorted(maps.Keys(config)) {
		switch sealed, isSealed := stored[sealedSetting+name]; {
		case !isSealed || !grant.IsHidden(config[name]):
		case sealed.unreadable != nil:
			return nil, sealed.unreadable
		case config[name] == saved[name] && (!moved || !grant.IsMaskedLink(config[name]) || grant.IsAddress(m, name)):
			whole[name], unsealed = sealed.value, append(unsealed, name)
		case grant.IsAddress(m, name) || grant.IsMaskedLink(config[name]):
			return nil, grant.MaskedAddress(name)
		}
	}
	// A value that would not be masked again keeps its mask. Otherwise a new version of the connector could read it.
	masked := grant.HideAddresses(m, whole)
	for _, name := range unsealed {
		if masked[name] == whole[name] {
			whole[name] = config[name]
		}
	}
	return whole, nil
}

// guardedEverywhere reports whether a decrypted value is searched for outside its own connection. An address of
// ordinary words is not, since another connection may have it in public.
func (row sealedSecret) guardedEverywhere(value string) bool {
	return !strings.HasPrefix(row.Field, sealedSetting) || grant.HoldsToken(value)
}

// Upgrade brings every connection to the form in which a save would store it. It seals the addresses that an earlier
// version stored in the clear. No setting changes, so the revision stays and nothing restarts.
func (c *Catalog) Upgrade(ctx context.Context) error {
	active, err := c.registry.All(ctx)
	if err != nil {
		return err
	}
	var saved []*Connection
	if err := c.db.SelectContext(ctx, &saved, selectConnections); err != nil {
		return err
	}
	for _, connection := range saved {
		// A connection on trial is upgraded when it starts, under the manifest that it runs with.
		if version, installed := active[connection.Plugin]; installed && connection.Trial == "" {
			if err := c.upgrade(ctx, connection, version.Manifest); err != nil {
				return fmt.Errorf("sealing the addresses of the connection %s: %w", connection.ID, err)
			}
		}
	}
	return nil
}

// upgrade is Upgrade for one connection. It takes no lock unless the connection needs it.
func (c *Catalog) upgrade(ctx context.Context, connection *Connection, m *abi.Manifest) error {
	if _, sealed, err := unsealedIn(connection, m); err != nil || len(sealed) == 0 && connection.Admission.V.IDs == idRulesOf(m) {
		return err
	}
	return c.db.Tx(ctx, func(tx *sqlx.Tx) error {
		if err := HoldAll(ctx, tx); err != nil {
			return err
		}
		current, err := Get(ctx, tx, connection.ID)
		if fault.Code(err) != "" || err == nil && current.Fingerprint != connection.Fingerprint {
			return nil //nolint:nilerr // It was deleted or restarted meanwhile, perhaps on another version.
		} else if err != nil {
			return err
		}
		config, sealed, err := unsealedIn(current, m)
		if err != nil {
			return err
		}
		for name, s := range sealed {
			if err := c.writeSecret(ctx, tx, current, name, s); err != nil {
				return err
			}
		}
		stored, err := storedForm(m, config)
		if err != nil {
			return err
		}
		current.Admission.V.IDs = idRulesOf(m)
		_, err = tx.ExecContext(ctx, `UPDATE connections SET config = $2, admission = $3 WHERE key = $1`, current.Key, stored, current.Admission)
		return err
	})
}

// unsealedIn returns the settings that a connection has in the clear and should not, and its config without them.
func unsealedIn(connection *Connection, m *abi.Manifest) (Config, secrets, error) {
	config, err := grant.DecodeObject(connection.Config)
	if err != nil {
		return nil, nil, err
	}
	masked, sealed := sealSettings(m, config)
	if len(sealed) == 0 {
		return connection.Config, nil, nil
	}
	encoded, err := json.Marshal(masked)
	return encoded, sealed, err
}
