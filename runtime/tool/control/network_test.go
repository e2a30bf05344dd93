package control_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/egress"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/vpntest"
)

func TestTheNetworkSwitchReachesARunningShell(t *testing.T) {
	testenv.Program(t, "bwrap")
	testenv.Program(t, "curl")
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the page") }))
	t.Cleanup(site.Close)
	loopback, public := egress.LoopbackOnly(), netip.MustParseAddrPort("93.184.215.14:80")
	r := open(t, func(c *host.Config) {
		c.Network.Resolve = func(ctx context.Context, name string) ([]netip.Addr, error) {
			if name == "site.test" {
				return []netip.Addr{public.Addr()}, nil
			}
			return loopback.Resolve(ctx, name)
		}
		c.Network.Dial = func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			if address == public {
				address = netip.MustParseAddrPort(hosttest.Address(site.URL))
			}
			return loopback.Dial(ctx, address)
		}
	})
	r.set(object{"auto_mode": true})
	turn := r.turn("ada")
	workspace := turn.Call("get_channel_workdir", nil).Text("result.workspace")
	running := turn.Begin("bash", object{"command": `for step in 1 2 3; do
		curl -fs http://site.test/ || printf refused; printf ' '; touch done$step; until [ -e go$step ]; do sleep 0.02; done
	done`})
	for step, enabled := range []bool{true, false, false} {
		testenv.Eventually(t, "the shell has tried", func() bool { return exists(workspace, fmt.Sprint("done", step+1)) })
		r.Approved(turn, "set_channel_network", object{"enabled": enabled}).Want(200)
		write(t, "", workspace, fmt.Sprint("go", step+1))
	}
	running().Is("result.output", "refused the page refused ").Has("the network is off")
}

func TestAVPNServesOneConversation(t *testing.T) {
	testenv.Program(t, "bwrap")
	testenv.Program(t, "curl")
	peer := vpntest.Start(t)
	r := open(t, func(c *host.Config) { c.Timeouts.VPN = 1500 * time.Millisecond })
	const profile, fetch = "/admin/api/vpn-profiles/office", "curl -fsS --max-time 60 http://" + vpntest.Name + "/"
	save := func(edit object) hosttest.Reply {
		if revision := r.Get("/admin/api/vpn-profiles").Text("profiles.0.revision"); revision != "" {
			edit["revision"] = revision
		}
		return r.Put(profile, edit)
	}
	state := func(want string) { r.WaitFor("/api/v1/chats/"+r.chat, "vpn_status.state", want) }
	r.set(object{"auto_mode": true, "network": true})
	turn := r.turn("max")
	r.Approved(turn, "set_channel_vpn", on).Fault(409, "vpn_not_provisioned")
	save(object{"profile": "not a profile"}).Want(422)
	save(object{"profile": peer.WithoutKeys()}).Is("missing_secrets", `["PrivateKey","PresharedKey"]`)
	r.set(object{"vpn_profile": "office"})
	r.EditChat(r.bot.Chat("b"), object{"vpn_profile": "office"}).Fault(409, "in_use")
	turn.Call("get_channel_vpn_status", nil).Is("result.state", "off", "result.missing_secrets.0", "PrivateKey")

	save(object{"profile": peer.Failing()}).Want(200)
	r.Approved(turn, "set_channel_vpn", on).Is("result.state", "connecting")
	state("failed")
	save(object{"profile": peer.WithoutKeys()}).Want(200)
	bash(turn, fetch).Lacks(vpntest.Page).Has("cannot start")
	save(object{"private_key": " " + peer.PrivateKey + "\n", "preshared_key": peer.PresharedKey}).Is("missing_secrets.#", "0")
	state("connected")
	bash(turn, fetch).Has(vpntest.Page)
	shown := turn.Call("get_channel_vpn_status", nil).Is("result.state", "connected").Body + r.Get("/admin/api/vpn-profiles").Body + r.Dump() + r.Log()
	if strings.Contains(shown, peer.PrivateKey) || strings.Contains(shown, "[Peer]") {
		t.Error("the profile is shown, or stored in the clear")
	}
	turn.Finish("")

	r.EditChat(r.bot.Chat("b"), object{"auto_mode": true, "network": true}).Want(200)
	other := r.turnIn("b", "pat")
	bash(other, fetch).Lacks(vpntest.Page)
	other.Finish("")

	// A replica finds this row after its lease has expired, or after another replica that ran the tunnel has died.
	r.SQL(`UPDATE chat_services SET vpn_replica = 'gone'`)
	r.set(object{"bash": true})
	state("connected")

	r.restart()
	state("connected")
	turn = r.turn("max")
	bash(turn, fetch).Has(vpntest.Page)
	r.Approved(turn, "set_channel_vpn", off).Is("result.state", "off")
	bash(turn, fetch).Lacks(vpntest.Page)
}
