package workspace

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// ProfileText is a WireGuard profile, and keys that are kept apart from it. All of it is sealed. What is left out of an edit is kept.
type ProfileText struct {
	Profile      string `json:"profile,omitempty"`
	PrivateKey   string `json:"private_key,omitempty"`
	PresharedKey string `json:"preshared_key,omitempty"`
}

// ProfileEdit is a save of a profile. A new one has no revision.
type ProfileEdit struct {
	Revision string `json:"revision,omitempty"`
	ProfileText
}

// Profile is all that is ever shown of one.
type Profile struct {
	Name           string   `json:"name"`
	Revision       string   `json:"revision"`
	Routes         []string `json:"routes"`
	MissingSecrets []string `json:"missing_secrets"`
}

// ErrNoProfile is the answer for a VPN that nobody has provisioned.
var ErrNoProfile = fault.New(fault.Conflict, "vpn_not_provisioned", "no VPN profile is assigned to this conversation; an admin adds one under Host, and assigns it in the conversation's controls")

func parseProfile(r settings.Record[struct{}]) (*vpn.Profile, error) {
	var text ProfileText
	if json.Unmarshal([]byte(r.Secret), &text) != nil {
		return nil, ErrNoProfile
	}
	return vpn.ParseProfile(text.Profile, vpn.Keys{PrivateKey: text.PrivateKey, PresharedKey: text.PresharedKey})
}

func describeProfile(r settings.Record[struct{}]) Profile {
	parsed, err := parseProfile(r)
	p := Profile{Name: r.Name, Revision: r.Revision, Routes: []string{}, MissingSecrets: append([]string{}, vpn.Missing(err)...)}
	if err == nil {
		for _, route := range parsed.Routes() {
			p.Routes = append(p.Routes, route.String())
		}
	}
	return p
}

// Profiles lists the VPN profiles.
func (n *Network) Profiles(ctx context.Context) ([]Profile, error) {
	records, err := n.profiles.All(ctx, n.db)
	list := []Profile{}
	for _, r := range records {
		list = append(list, describeProfile(r))
	}
	return list, err
}

// SaveProfile stores a profile. One that only lacks its keys is kept, so that they can follow.
func (n *Network) SaveProfile(ctx context.Context, by access.Caller, name string, edit ProfileEdit) (Profile, error) {
	if err := catalog.CheckID("name", name); err != nil {
		return Profile{}, err
	}
	saved, err := n.profiles.Save(ctx, by, name, cmp.Or(edit.Revision, settings.Unset), func(_ *sqlx.Tx, r *settings.Record[struct{}]) error {
		var text ProfileText
		// A new profile may name another peer, which must not get the old keys.
		if edit.Profile == "" {
			_ = json.Unmarshal([]byte(r.Secret), &text) // A profile that is new has nothing to keep.
		}
		merged, _ := json.Marshal(ProfileText{ // Strings always encode.
			Profile:      cmp.Or(edit.Profile, text.Profile),
			PrivateKey:   cmp.Or(edit.PrivateKey, text.PrivateKey),
			PresharedKey: cmp.Or(edit.PresharedKey, text.PresharedKey),
		})
		r.Secret = string(merged)
		if _, err := parseProfile(*r); len(vpn.Missing(err)) == 0 {
			return err
		}
		return nil
	})
	return describeProfile(saved), err
}

// DeleteProfile removes a profile. A chat that has its VPN on then reaches nothing, until that is turned off.
func (n *Network) DeleteProfile(ctx context.Context, by access.Caller, name, revision string) error {
	return n.profiles.Delete(ctx, by, name, revision)
}

// CheckAssignment refuses a profile that does not exist, or that another chat has: one key serves one tunnel.
func (n *Network) CheckAssignment(ctx context.Context, tx *sqlx.Tx, chat, name string) error {
	if err := postgres.Lock(ctx, tx, "vpn profile", name); err != nil {
		return err
	}
	if profile, err := n.profiles.In(ctx, tx, name); err != nil {
		return err
	} else if !profile.Saved() {
		return fault.Request("vpn_profile", "there is no VPN profile %.80q", name)
	}
	var taken bool
	err := tx.GetContext(ctx, &taken, `
		SELECT EXISTS (SELECT FROM chats WHERE vpn_profile = $1 AND id <> $2 AND (connection_key = 0 OR connection_key IN (SELECT key FROM connections)))`, name, chat)
	if err == nil && taken {
		return fault.New(fault.Conflict, "in_use", "another conversation has this profile, and one WireGuard key serves one tunnel; add a profile with its own key").At("vpn_profile")
	}
	return err
}

// VPNStatus holds nothing of a profile's text.
type VPNStatus struct {
	Configured     bool      `json:"configured"`
	Enabled        bool      `json:"enabled"`
	State          vpn.State `json:"state"`
	Reason         string    `json:"reason,omitempty"`
	MissingSecrets []string  `json:"missing_secrets"`
	// Network must be on as well for a shell to use the tunnel.
	Network bool `json:"network"`
}

// Status says how a chat's VPN is doing, on whichever replica it runs.
func (n *Network) Status(ctx context.Context, chat session.Chat) (VPNStatus, error) {
	profile, err := n.profiles.Get(ctx, chat.VPNProfile)
	if err != nil {
		return VPNStatus{}, err
	}
	_, broken := parseProfile(profile)
	s := VPNStatus{Configured: profile.Saved(), Enabled: chat.VPN, State: vpn.Off, Network: chat.Network, MissingSecrets: append([]string{}, vpn.Missing(broken)...)}
	if broken != nil {
		s.Reason = broken.Error()
	}
	switch {
	case !chat.VPN:
	case broken != nil:
		s.State = vpn.Failed
	default:
		err = n.db.QueryRowContext(ctx, `SELECT vpn_state, vpn_reason FROM chat_services WHERE chat = $1 AND vpn_replica IN `+lease.LiveReplicasSQL, chat.ChatID).Scan(&s.State, &s.Reason)
		if errors.Is(err, sql.ErrNoRows) {
			s.State, err = vpn.Connecting, nil
		}
	}
	return s, err
}
