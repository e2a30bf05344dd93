package workspace

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/postgres"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/operator/settings"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// ServiceTopic is notified when a chat's VPN or Drive sync has news.
const ServiceTopic = "services"

// Network is every shell's way out, and keeps the chats' tunnels.
//
// A WireGuard key can be in one place at a time, so a row names the replica that
// has a chat's tunnel. A shell on another replica takes the tunnel over.
type Network struct {
	db       *postgres.DB
	dialer   *egress.Dialer
	keeper   *lease.Keeper
	profiles settings.Kind[struct{}]
	options  vpn.Options
	log      *slog.Logger

	mu sync.Mutex
	// tunnels is by chat, and nil once Run has ended.
	tunnels map[string]*tunnel
}

// tunnel is one revision of a profile, running or not.
type tunnel struct {
	*vpn.Tunnel
	revision string
	// broken is why there is no Tunnel, and reported what the database says of it.
	broken, reported string
}

// NewNetwork returns a network, whose tunnels start with Run.
func NewNetwork(db *postgres.DB, dialer *egress.Dialer, keeper *lease.Keeper, store *settings.Store, options vpn.Options, log *slog.Logger) *Network {
	return &Network{db: db, dialer: dialer, keeper: keeper, profiles: settings.Of[struct{}](store, "vpn"), options: options, log: log, tunnels: map[string]*tunnel{}}
}

// Dialer returns what a chat's shell dials with. It reads the chat's settings anew for each request.
func (n *Network) Dialer(chatID string) func(context.Context, string, uint16) (net.Conn, error) {
	return func(ctx context.Context, host string, port uint16) (net.Conn, error) {
		chat, err := session.GetChat(ctx, n.db, chatID)
		if err != nil {
			return nil, errors.New("this conversation's network setting cannot be read now")
		} else if !chat.Network {
			return nil, errors.New("the network is off for this conversation; an admin can turn it on with set_channel_network")
		}
		if chat.VPN {
			// Without the tunnel nobody knows what belongs in it, so nothing may go around it.
			if t, err := n.hold(ctx, chat, true); err != nil || t == nil || t.Tunnel == nil {
				return nil, errors.New("this conversation's VPN is on, but cannot start; get_channel_vpn_status says why")
			} else if t.Routes(ctx, host) {
				return t.Dial(ctx, host, port)
			}
		}
		return n.dialer.DialPublic(ctx, host, port)
	}
}

// hold returns the chat's tunnel, started, or nil if another living replica has it and force is false.
func (n *Network) hold(ctx context.Context, chat session.Chat, force bool) (*tunnel, error) {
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
	var taken, kept bool
	if err := n.db.QueryRowContext(ctx, `
		WITH taken AS (
			INSERT INTO chat_services AS s (chat, vpn_replica) VALUES ($1, $2)
			ON CONFLICT (chat) DO UPDATE SET vpn_replica = $2, vpn_state = 'connecting', vpn_reason = ''
			WHERE s.vpn_replica <> $2 AND ($3 OR s.vpn_replica NOT IN `+lease.LiveReplicasSQL+`) RETURNING vpn_replica
		)
		SELECT EXISTS (SELECT FROM taken), EXISTS (SELECT FROM chat_services WHERE chat = $1 AND vpn_replica = $2)`,
		chat.ChatID, replica, force).Scan(&taken, &kept); err != nil {
		return nil, err
	}
	t := n.tunnels[chat.ChatID]
	// A tunnel that was not held throughout starts afresh, since the peer may have gone on to another's session.
	if t != nil && (!kept || t.revision != profile.Revision) {
		n.drop(chat.ChatID)
		t = nil
	}
	if t == nil && (taken || kept) && n.tunnels != nil {
		t = &tunnel{revision: profile.Revision}
		parsed, err := parseProfile(profile)
		if err == nil {
			t.Tunnel, err = vpn.Start(parsed, n.options)
		}
		if n.tunnels[chat.ChatID] = t; err != nil {
			t.broken = err.Error()
		}
	}
	return t, nil
}

func (n *Network) drop(chat string) {
	n.tunnels[chat].Close()
	delete(n.tunnels, chat)
}

// Run keeps a tunnel for every chat whose VPN is on, until ctx ends.
func (n *Network) Run(ctx context.Context) {
	changed := postgres.NewSignal()
	// ServiceTopic tells of a replica that has taken a tunnel over.
	for _, topic := range []string{session.ChatTopic, settings.Topic, ServiceTopic} {
		defer n.db.Subscribe(topic, func(string) { changed.Raise() })()
	}
	changed.Raise()
	for tick := time.Tick(500 * time.Millisecond); ctx.Err() == nil; {
		var err error
		select {
		case <-ctx.Done():
		case <-changed:
			err = n.reconcile(ctx)
		case <-tick:
		}
		if err = errors.Join(err, n.report(ctx)); err != nil && ctx.Err() == nil && !postgres.Unavailable(err) {
			n.log.Warn("keeping the VPN tunnels", "error", err)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for chat := range n.tunnels {
		n.drop(chat)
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
		_, failure := n.hold(ctx, chat, false)
		err = errors.Join(err, failure)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for id := range n.tunnels {
		if !slices.ContainsFunc(chats, func(c session.Chat) bool { return c.ChatID == id }) {
			n.drop(id)
			_, failure := n.db.ExecContext(ctx, `UPDATE chat_services SET vpn_replica = '' WHERE chat = $1`, id)
			err = errors.Join(err, failure)
		}
	}
	return err
}

// report stores each state that has changed.
func (n *Network) report(ctx context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for chat, t := range n.tunnels {
		state, reason := t.State()
		if t.broken != "" {
			state, reason = vpn.Failed, t.broken
		}
		if t.reported == string(state)+reason {
			continue
		}
		replica, err := n.keeper.Replica(ctx)
		if err == nil {
			_, err = n.db.ExecContext(ctx, `UPDATE chat_services SET vpn_state = $3, vpn_reason = $4 WHERE chat = $1 AND vpn_replica = $2`, chat, replica, state, reason)
		}
		if err = errors.Join(err, postgres.Notify(ctx, n.db, ServiceTopic, chat)); err != nil {
			return err
		}
		t.reported = string(state) + reason
	}
	return nil
}
