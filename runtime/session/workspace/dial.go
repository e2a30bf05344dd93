package workspace

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/bulkhead-host/bulkhead/runtime/internal/vpn"
	"github.com/bulkhead-host/bulkhead/runtime/session"
)

// Dialer returns the dial function for a chat's shell. It reads the chat's settings again for each connection,
// and closes the connection when the network or the VPN is switched, on whichever replica.
func (n *Network) Dialer(chatID string) vpn.DialFunc {
	return func(ctx context.Context, host string, port uint16) (net.Conn, error) {
		// Subscribe first, so that a change during the dial is not missed.
		changed, unwatch := n.db.Watch(session.ChatTopic, chatID)
		chat, err := session.GetChat(ctx, n.db, chatID)
		if err != nil {
			unwatch()
			return nil, errors.New("this conversation's network setting cannot be read now")
		}
		conn, err := n.dial(ctx, chat, host, port)
		if err != nil {
			unwatch()
			return nil, err
		}
		watching, stop := context.WithCancel(context.WithoutCancel(ctx))
		watched := &watchedConn{Conn: conn, stop: stop}
		watched.watcher.Go(func() {
			defer unwatch()
			for changed.Wait(watching) {
				now, err := session.GetChat(watching, n.db, chatID)
				if err != nil || !now.Network || now.VPN != chat.VPN || now.VPN && now.VPNProfile != chat.VPNProfile {
					conn.Close()
					return
				}
			}
		})
		return watched, nil
	}
}

func (n *Network) dial(ctx context.Context, chat session.Chat, host string, port uint16) (net.Conn, error) {
	if !chat.Network {
		return nil, errors.New("the network is off for this conversation; an admin can turn it on with set_channel_network")
	} else if !chat.VPN {
		return n.dialer.DialPublic(ctx, host, port)
	}
	// Only the tunnel knows which addresses it routes. If it cannot start, refuse everything so that nothing leaks.
	t, err := n.acquire(ctx, chat, true)
	if err != nil || t == nil || t.Tunnel == nil {
		return nil, errors.New("this conversation's VPN is on, but cannot start; get_channel_vpn_status says why")
	}
	return t.Dial(ctx, host, port, n.dialer.DialPublic)
}

// watchedConn owns the goroutine that watches its chat's settings.
type watchedConn struct {
	net.Conn
	stop    context.CancelFunc
	watcher sync.WaitGroup
}

func (c *watchedConn) Close() error {
	err := c.Conn.Close()
	c.stop()
	c.watcher.Wait()
	return err
}

// CloseWrite passes on a half-close, which the proxy's tunnels need.
func (c *watchedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}
