package workspace

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/event"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Network makes the shells' outbound connections, and runs the chats' VPN tunnels.
//
// A WireGuard key works from only one place at a time, so chat_services records which replica runs each chat's
// tunnel. When a shell on another replica dials, that replica takes the tunnel over.
type Network struct {
	db       *postgres.DB
	dialer   *egress.Dialer
	keeper   *lease.Keeper
	profiles settings.Kind[struct{}]
	options  vpn.Options
	log      *slog.Logger

	mu sync.Mutex
	// tunnels is keyed by chat id. It is nil once Run has returned.
	tunnels map[string]*tunnel
}

// tunnel is the tunnel for one revision of a profile. Tunnel is nil if it failed to start.
type tunnel struct {
	*vpn.Tunnel
	revision string
	// startError is why the tunnel failed to start. reported is the state and reason last written to the database.
	startError, reported string
}

// NewNetwork returns a network, whose tunnels start with Run.
func NewNetwork(db *postgres.DB, dialer *egress.Dialer, keeper *lease.Keeper, store *settings.Store, options vpn.Options, log *slog.Logger) *Network {
	return &Network{db: db, dialer: dialer, keeper: keeper, profiles: settings.Of[struct{}](store, "vpn").WithSecret("the VPN profile"), options: options, log: log, tunnels: map[string]*tunnel{}}
}

// acquire claims a chat's tunnel for this replica, and starts it if need be. Unless force is set, it returns nil
// when another live replica has the tunnel.
func (n *Network) acquire(ctx context.Context, chat session.Chat, force bool) (*tunnel, error) {
	replica, err := n.keeper.Replica(ctx)
	if err != nil {
		return nil, err
	}
	profile, err := n.profiles.Get(ctx, chat.VPNProfile)
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	var claimed, alreadyHeld bool
	if err := n.db.QueryRowContext(ctx, `
		WITH claimed AS (
			INSERT INTO chat_services AS s (chat, vpn_replica) VALUES ($1, $2)
			ON CONFLICT (chat) DO UPDATE SET vpn_replica = $2, vpn_state = 'connecting', vpn_reason = ''
			WHERE s.vpn_replica <> $2 AND ($3 OR s.vpn_replica NOT IN `+lease.LiveReplicasSQL+`) RETURNING vpn_replica
		)
		SELECT EXISTS (SELECT FROM claimed), EXISTS (SELECT FROM chat_services WHERE chat = $1 AND vpn_replica = $2)`,
		chat.ChatID, replica, force).Scan(&claimed, &alreadyHeld); err != nil {
		return nil, err
	}
	t := n.tunnels[chat.ChatID]
	// Restart a tunnel whose profile changed, or that another replica had meanwhile: the peer may have switched to that one.
	if t != nil && (!alreadyHeld || t.revision != profile.Revision) {
		n.closeTunnel(chat.ChatID)
		t = nil
	}
	if t == nil && (claimed || alreadyHeld) && n.tunnels != nil {
		t = &tunnel{revision: profile.Revision}
		parsed, err := parseProfile(profile)
		if err == nil {
			t.Tunnel, err = vpn.Start(parsed, n.options)
		}
		if n.tunnels[chat.ChatID] = t; err != nil {
			t.startError = err.Error()
		}
	}
	return t, nil
}

func (n *Network) closeTunnel(chat string) {
	n.tunnels[chat].Close()
	delete(n.tunnels, chat)
}

// Run maintains a tunnel for every chat whose VPN is on, until ctx ends.
func (n *Network) Run(ctx context.Context) {
	// ServiceTopic is how this replica learns that another has taken over a tunnel.
	changed, cancel := n.db.WatchAll(session.ChatTopic, settings.Topic, ServiceTopic)
	defer cancel()
	changed.Raise()
	for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; {
		var err error
		select {
		case <-ctx.Done():
		case <-changed:
			err = n.reconcile(ctx)
		case <-tick:
		}
		postgres.LogUnexpected(ctx, n.log.Warn, "maintaining the VPN tunnels", errors.Join(err, n.report(ctx)))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for chat := range n.tunnels {
		n.closeTunnel(chat)
	}
	n.tunnels = nil
}

func (n *Network) reconcile(ctx context.Context) error {
	chats, err := session.WithServices(ctx, n.db)
	if err != nil {
		return err
	}
	chats = slices.DeleteFunc(chats, func(c session.Chat) bool { return !c.VPN })
	for _, chat := range chats {
		_, chatErr := n.acquire(ctx, chat, false)
		err = errors.Join(err, chatErr)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.tunnels {
		if !slices.ContainsFunc(chats, func(c session.Chat) bool { return c.ChatID == id }) {
			n.closeTunnel(id)
			_, chatErr := n.db.ExecContext(ctx, `UPDATE chat_services SET vpn_replica = '' WHERE chat = $1`, id)
			err = errors.Join(err, chatErr)
		}
	}
	return err
}

// report writes each tunnel's state to the database, if it has changed.
func (n *Network) report(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for chat, t := range n.tunnels {
		state, reason := t.State()
		if t.startError != "" {
			state, reason = vpn.Failed, t.startError
		}
		if t.reported == string(state)+reason {
			continue
		}
		replica, err := n.keeper.Replica(ctx)
		if err == nil {
			_, err = n.db.ExecContext(ctx, `UPDATE chat_services SET vpn_state = $3, vpn_reason = $4 WHERE chat = $1 AND vpn_replica = $2`, chat, replica, state, reason)
		}
		if err = errors.Join(err, event.Publish(ctx, n.db, event.Event{Kind: event.Service, Subject: chat, Chat: chat})); err != nil {
			return err
		}
		t.reported = string(state) + reason
	}
	return nil
}
