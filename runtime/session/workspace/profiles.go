package workspace

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/jmoiron/sqlx"

	"github.com/bulkhead-host/bulkhead/runtime/connection/catalog"
	"github.com/bulkhead-host/bulkhead/runtime/fault"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/distinct"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/operator/audit"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// ProfileText is a WireGuard profile, with keys that may be entered separately. All of it is sealed. An edit keeps
// the fields that it leaves empty, except that a new Profile drops the saved keys.
type ProfileText struct {
	Profile      string `json:"profile,omitempty"`
	PrivateKey   string `json:"private_key,omitempty"`
	PresharedKey string `json:"preshared_key,omitempty"`
}

// ProfileEdit is a request to save a profile. Revision is empty for a new profile.
type ProfileEdit struct {
	Revision string `json:"revision,omitempty"`
	ProfileText
}

// Profile is what the API shows of a VPN profile. It holds no keys.
type Profile struct {
	Name           string   `json:"name"`
	Revision       string   `json:"revision"`
	Routes         []string `json:"routes"`
	MissingSecrets []string `json:"missing_secrets"`
	// Problem says why the saved profile cannot be read, or is empty.
	Problem string `json:"problem"`
}

// ErrNoProfile is returned when a chat has no VPN profile.
var ErrNoProfile = fault.New(fault.Conflict, "vpn_not_provisioned", "no VPN profile is assigned to this conversation; an admin adds one under Host, and assigns it in the conversation's controls")

func parseProfile(r settings.Record[struct{}]) (*vpn.Profile, error) {
	var text ProfileText
	if json.Unmarshal([]byte(r.Secret), &text) != nil {
		return nil, cmp.Or[error](r.Unreadable, ErrNoProfile)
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
	} else if r.Unreadable != nil {
		p.Problem = r.Unreadable.Error()
	}
	return p
}

// Profiles is the VPN profiles, by name.
type Profiles struct {
	Profiles []Profile `json:"profiles"`
}

// Profiles lists the VPN profiles, without their keys.
func (n *Network) Profiles(ctx context.Context) (Profiles, error) {
	records, err := n.profiles.All(ctx, n.db)
	list := []Profile{}
	for _, r := range records {
		list = append(list, describeProfile(r))
	}
	return Profiles{list}, err
}

// SaveProfile stores a profile. It accepts one whose keys are missing, so that they can be added later.
func (n *Network) SaveProfile(ctx context.Context, by access.Caller, name string, edit ProfileEdit) (Profile, error) {
	if err := catalog.CheckID("name", name); err != nil {
		return Profile{}, err
	}
	saved, err := n.profiles.Save(ctx, by, name, cmp.Or(edit.Revision, settings.Unset), func(tx *sqlx.Tx, r *settings.Record[struct{}]) error {
		if r.Unreadable != nil && edit.Profile == "" {
			return fault.Locate(r.Unreadable, "profile")
		} else if !r.Saved() {
			if err := n.profiles.CheckNewName(ctx, tx, distinct.Name{What: "VPN profile", Field: "name", Text: name}); err != nil {
				return err
			}
			// A chat may still name an earlier profile that had this name.
			if err := unassign(ctx, tx, name); err != nil {
				return err
			}
		}
		var text ProfileText
		// A new profile text may name a different peer, so the old keys are kept only if the text is.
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

// DeleteProfile removes a profile, and takes it from its chat.
func (n *Network) DeleteProfile(ctx context.Context, by access.Caller, name, revision string) error {
	return n.db.Tx(ctx, func(tx *sqlx.Tx) error {
		// Change takes the lock that a save takes.
		if _, err := n.profiles.Change(ctx, tx, name, func(r *settings.Record[struct{}]) error {
			if !r.Saved() || r.Revision != revision {
				return settings.ErrStale
			}
			return unassign(ctx, tx, name)
		}); err != nil {
			return err
		} else if err := n.profiles.Remove(ctx, tx, name); err != nil {
			return err
		}
		return audit.Record(ctx, tx, by, "vpn.delete", name, nil)
	})
}

// LockProfile keeps a profile's name from being assigned, deleted or reused until the commit. Take it before any chat's row.
func LockProfile(ctx context.Context, tx *sqlx.Tx, name string) error {
	return postgres.Lock(ctx, tx, "vpn profile", name)
}

// unassign takes a profile from every chat. A VPN that is on stays on, so that its shell gets no network instead of a direct one.
func unassign(ctx context.Context, tx *sqlx.Tx, name string) error {
	if err := LockProfile(ctx, tx, name); err != nil {
		return err
	}
	var chats []string
	if err := tx.SelectContext(ctx, &chats, `SELECT id FROM chats WHERE vpn_profile = $1 ORDER BY id FOR NO KEY UPDATE`, name); err != nil {
		return err
	}
	for _, id := range chats {
		if _, err := session.ChangeChat(ctx, tx, id, func(chat *session.Chat) error {
			chat.VPNProfile = ""
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}

// CheckAssignment refuses a profile that does not exist or that another chat uses, since a key can serve only one tunnel.
// The caller must have called LockProfile.
func (n *Network) CheckAssignment(ctx context.Context, tx *sqlx.Tx, chat, name string) error {
	if profile, err := n.profiles.In(ctx, tx, name); err != nil {
		return err
	} else if !profile.Saved() {
		return fault.Request("vpn_profile", "there is no VPN profile %.80q", name)
	}
	inUse, err := session.VPNProfileInUse(ctx, tx, name, chat)
	if err == nil && inUse {
		return fault.New(fault.Conflict, "in_use", "another conversation has this profile, and one WireGuard key serves one tunnel; add a profile with its own key").At("vpn_profile")
	}
	return err
}

// VPNStatus is the state of a chat's VPN. It includes none of the profile's text.
type VPNStatus struct {
	Configured     bool      `json:"configured"`
	Enabled        bool      `json:"enabled"`
	State          vpn.State `json:"state"`
	Reason         string    `json:"reason,omitempty"`
	MissingSecrets []string  `json:"missing_secrets"`
	// Network must be on as well for a shell to use the tunnel.
	Network bool `json:"network"`
}

// Status returns the state of a chat's VPN, whichever replica runs it.
func (n *Network) Status(ctx context.Context, chat session.Chat) (VPNStatus, error) {
	profile, err := n.profiles.Get(ctx, chat.VPNProfile)
	_, parseErr := parseProfile(profile)
	if err != nil {
		return VPNStatus{}, err
	}
	s := VPNStatus{Configured: profile.Saved(), Enabled: chat.VPN, State: vpn.Off, Network: chat.Network, MissingSecrets: append([]string{}, vpn.Missing(parseErr)...)}
	if parseErr != nil {
		s.Reason = parseErr.Error()
	}
	switch {
	case !chat.VPN:
	case parseErr != nil:
		s.State = vpn.Failed
	default:
		s.State = vpn.Connecting // until a live replica has reported
		err = n.db.QueryRowContext(ctx, `SELECT vpn_state, vpn_reason FROM chat_services WHERE chat = $1 AND vpn_replica IN `+lease.LiveReplicasSQL, chat.ChatID).Scan(&s.State, &s.Reason)
	}
	return s, postgres.IfNoRows(err, nil)
}
