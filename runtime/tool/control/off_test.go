package control_test

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

const officeProfile = "/admin/api/vpn-profiles/office"

func (r *room) deleteProfile() {
	r.Delete(officeProfile + "?revision=" + r.Get("/admin/api/vpn-profiles").Text("profiles.0.revision")).Want(204)
}

func TestTurningOffWorksWhateverIsBroken(t *testing.T) {
	allowed := t.TempDir()
	site := allowed + "/site"
	write(t, "", site, "file")
	r := open(t, func(c *host.Config) { c.AllowedRoot = allowed })
	everything := func() object {
		return object{"workdir": site, "network": true, "vpn": true, "vpn_profile": "office", "bash": true, "auto_mode": true, "admin_mode": true}
	}
	breakAll := func() *hosttest.Turn {
		r.Put(officeProfile, object{"profile": vpntest.Start(t).Profile}).Want(200)
		r.set(everything())
		turn := r.turn("ada")
		r.deleteProfile()
		testenv.Check(t, os.Rename(site, site+"-old"))
		return turn
	}

	turn := breakAll()
	for _, control := range []string{"set_channel_network", "set_channel_vpn", "set_channel_bash", "set_channel_auto_mode", "set_channel_admin_mode"} {
		r.Approved(turn, control, off).Want(200)
	}
	r.Approved(turn, "clear_channel_workdir", nil).Is("result.custom", "false", "result.policy", "read-only", "result.network", "false")
	turn.Finish("")
	testenv.Check(t, os.Rename(site+"-old", site))

	// A form sends every field, and a deletion by an earlier version left the profile's name behind.
	breakAll().Finish("")
	r.SQL(`UPDATE chats SET vpn_profile = 'office' WHERE id = $1`, r.chat)
	form := everything()
	for _, change := range []object{{"network": false}, {"paused": true}, {"bash": false}, {"auto_mode": false}, {"admin_mode": false}, {"vpn_profile": ""}, {"vpn": false}, {"workdir": ""}} {
		for key, value := range change {
			form[key] = value
			r.EditChat(r.chat, form).Want(200).Is(key, fmt.Sprint(value))
		}
	}

	r.Put(officeProfile, object{"profile": vpntest.Start(t).Profile}).Want(200)
	r.set(object{"vpn_profile": "office", "vpn": true, "network": true})
	r.SQL(`UPDATE settings SET sealed = 'damaged' WHERE name = 'vpn/office'`)
	r.EditChat(r.chat, object{"network": false, "vpn_profile": "office", "vpn": true}).Want(200).Is("network", "false", "vpn_status.state", "failed")
}

func TestAProfileMadeAgainDoesNotPassToTheOldConversation(t *testing.T) {
	r := open(t)
	for _, leftBehind := range []bool{false, true} {
		r.Put(officeProfile, object{"profile": vpntest.Start(t).Profile}).Want(200)
		r.set(object{"vpn_profile": "office", "vpn": true, "network": true})
		r.Delete(officeProfile+"?revision=old").Fault(409, "stale_revision")
		if leftBehind {
			r.SQL(`DELETE FROM settings WHERE name = 'vpn/office'`)
		} else {
			r.deleteProfile()
		}
		r.Put(officeProfile, object{"profile": vpntest.Start(t).Profile}).Want(200)
		r.Get("/api/v1/chats/"+r.chat).Is("vpn_profile", "", "vpn", "true", "vpn_status.state", "failed")
		if _, err := r.Runtime.Network.Dialer(r.chat)(t.Context(), vpntest.Address, 80); err == nil || !strings.Contains(err.Error(), "cannot start") {
			t.Errorf("the old conversation's dial: %v", err)
		}
		r.EditChat(r.bot.Chat("b"), object{"vpn_profile": "office"}).Want(200)
		r.deleteProfile()
	}
}

// outside is a public site at site.test, which is really on loopback. Its answer never ends.
type outside struct{ lookups, requests, ended atomic.Int32 }

func (o *outside) option(t *testing.T) func(*host.Config) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "the start")
		w.(http.Flusher).Flush()
		o.requests.Add(1)
		<-r.Context().Done()
		o.ended.Add(1)
	}))
	t.Cleanup(site.Close)
	loopback, public := egress.LoopbackOnly(), netip.MustParseAddrPort("93.184.215.14:80")
	return func(c *host.Config) {
		c.Network.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			if name != "site.test" {
				return loopback.Resolve(ctx, name)
			}
			o.lookups.Add(1)
			return []netip.Addr{public.Addr()}, nil
		}
		c.Network.Dial = func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			if address == public {
				address = netip.MustParseAddrPort(hosttest.Address(site.URL))
			}
			return loopback.Dial(ctx, address)
		}
	}
}

func TestSwitchingTheNetworkEndsOpenConnections(t *testing.T) {
	testenv.Program(t, "bwrap")
	testenv.Program(t, "curl")
	var site outside
	r := open(t, site.option(t))
	other := r.Replica()
	r.Put(officeProfile, object{"profile": vpntest.Start(t).Profile}).Want(200)
	r.set(object{"auto_mode": true})
	turn := r.turn("pat")
	for i, c := range []struct {
		command string
		change  object
	}{
		{"curl -sN http://site.test/", object{"network": false}},
		{"curl -sN --proxytunnel http://site.test/", object{"network": false}},
		{"curl -sN --proxytunnel http://site.test/", object{"vpn_profile": "office", "vpn": true}},
	} {
		r.set(object{"network": true})
		running := turn.Begin("bash", object{"command": c.command})
		testenv.Eventually(t, "the download has begun", func() bool { return int(site.requests.Load()) > i })
		other.EditChat(r.chat, c.change).Want(200)
		testenv.Eventually(t, "the download is cut", func() bool { return int(site.ended.Load()) > i })
		running().Want(200).Is("result.stopped", "")
	}
}

func TestAVPNThatCannotPlaceANameRefusesItOnEveryReplica(t *testing.T) {
	var site outside
	peer := vpntest.Start(t)
	r := open(t, site.option(t), func(c *host.Config) { c.Timeouts.VPN = 300 * time.Millisecond })
	r.Put(officeProfile, object{"profile": peer.Failing()}).Want(200)
	r.set(object{"vpn_profile": "office", "vpn": true, "network": true})
	r.WaitFor("/api/v1/chats/"+r.chat, "vpn_status.state", "failed")
	// The second replica takes the tunnel over, and so has one that is still connecting.
	for _, replica := range []*hosttest.Host{r.Host, r.Replica()} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		if conn, err := replica.Runtime.Network.Dialer(r.chat)(ctx, "site.test", 80); err == nil {
			conn.Close()
			t.Error("the request went directly")
		}
		cancel()
	}
	if site.lookups.Load() > 0 {
		t.Error("the name was shown to the machine's resolver")
	}

	r.Put(officeProfile, object{"profile": peer.Profile, "revision": r.Get("/admin/api/vpn-profiles").Text("profiles.0.revision")}).Want(200)
	var conn net.Conn
	testenv.Eventually(t, "a public name works beside a tunnel that does", func() bool {
		conn, _ = r.Runtime.Network.Dialer(r.chat)(t.Context(), "site.test", 80)
		return conn != nil
	})
	defer conn.Close()
	fmt.Fprint(conn, "GET / HTTP/1.0\r\n\r\n")
	if status, err := bufio.NewReader(conn).ReadString('\n'); !strings.Contains(status, "200") {
		t.Error(status, err)
	}
}
