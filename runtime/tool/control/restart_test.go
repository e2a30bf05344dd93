package control_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/host"
	"github.com/bulkhead-host/bulkhead/runtime/host/hosttest"
	"github.com/bulkhead-host/bulkhead/runtime/testsupport/testenv"
)

const restartsPath = "/admin/api/restarts"

// openRestartable returns a room whose restarts wait a minute, and pause for two seconds at first.
func openRestartable(t *testing.T) (*room, *atomic.Bool) {
	var restarted atomic.Bool
	return open(t, func(c *host.Config) { c.Restart, c.Timeouts.Restart = func() { restarted.Store(true) }, time.Minute }), &restarted
}

func TestOthersAreServedWhileATurnHoldsARestart(t *testing.T) {
	r, restarted := openRestartable(t)
	other := r.Replica()
	hung := r.turnIn("b", "pat")
	id := r.Post("/admin/api/restart", nil).Want(202).Text("id")
	other.WaitFor(restartsPath, "restarts.0.held_by.#.run_id", `["`+hung.ID+`"]`).
		Is("restarts.0.state", "waiting", "restarts.0.pausing", "false", "restarts.0.held_by.0.chat.conversation_id", "b")

	served := r.turnIn("c", "pat")
	stop := restartsPath + "/" + id + "/turns/"
	other.Post(stop+served.ID+"/stop", nil).Fault(409, "conflict", "does not hold")
	served.Finish("meanwhile")
	r.bot.WaitReply("c", "meanwhile")
	if restarted.Load() {
		t.Fatal("the host restarted during a turn")
	}

	other.Operator("eve", "editor").Post(stop+hung.ID+"/stop", nil).Fault(403, "forbidden")
	other.Post(stop+hung.ID+"/stop", nil).Want(204)
	testenv.Eventually(t, "the host restarts", restarted.Load)
	other.Get("/api/v1/runs/"+hung.ID).Is("status", "cancelled")
	other.Post(restartsPath+"/"+id+"/cancel", nil).Fault(409, "not_waiting")
}

func TestARestartHappensUnderSteadyTraffic(t *testing.T) {
	r, restarted := openRestartable(t)
	turn := r.turnIn("b", "pat")
	r.Post("/admin/api/restart", nil).Want(202)
	// Each turn starts before the one before it ends, for as long as the host starts any.
	for n := 0; ; n++ {
		r.bot.Say(fmt.Sprint("c", n%2), "pat", "next")
		claim := r.Post("/api/v1/runs/claim", object{"wait": 1})
		if turn.Finish(""); claim.Text("run_id") == "" {
			break
		} else if n == 1000 {
			t.Fatal("new turns were never held back")
		}
		turn = &hosttest.Turn{Reply: claim, ID: claim.Text("run_id"), Engine: r.As(claim.Text("token"))}
	}
	testenv.Eventually(t, "the host restarts", restarted.Load)
}

func TestATurnThatHangsLaterEndsThePause(t *testing.T) {
	r, restarted := openRestartable(t)
	first := r.turnIn("b", "pat")
	r.Post("/admin/api/restart", nil).Want(202)
	r.WaitFor(restartsPath, "restarts.0.held_by.0.run_id", first.ID)
	hung := r.turnIn("c", "pat")
	first.Finish("")
	r.WaitFor(restartsPath, "restarts.0.held_by.0.run_id", hung.ID)

	r.turnIn("d", "pat").Finish("")
	r.WaitFor(restartsPath, "restarts.0.pausing", "false").Is("restarts.0.state", "waiting")
	hung.Finish("")
	testenv.Eventually(t, "the host restarts", restarted.Load)
}

func TestARestartIsCancelledFromAnyReplica(t *testing.T) {
	r, restarted := openRestartable(t)
	other := r.Replica()
	zoe := r.Operator("zoe", "admin")
	zoe.Say(zoe.OpenRoot(), "a private question")
	hung := r.Claim()
	turn := r.turn("ada")
	id := r.Approved(turn, "restart_gateway", nil).Text("result.id")
	r.bot.Prompt("a")
	turn.Finish("")
	other.WaitFor(restartsPath, "restarts.0.held_by.#.run_id", `["`+hung.ID+`"]`).Lacks("zoe", "chat_id")
	zoe.Get(restartsPath).Is("restarts.0.held_by.0.chat.operator", "zoe")

	other.Post(restartsPath+"/"+id+"/cancel", nil).Want(204)
	other.Post(restartsPath+"/"+id+"/cancel", nil).Fault(409, "not_waiting")
	r.bot.WaitReply("a", "an operator cancelled it")
	r.Get("/admin/api/audit").Has("host.restart_cancel")

	// The restart of a signal or an update waits and ends in the same way.
	prepared := make(chan bool, 1)
	go func() { prepared <- r.Runtime.Lifecycle.PrepareRestart(t.Context()) }()
	id = other.WaitFor(restartsPath, "restarts.0.held_by.0.run_id", hung.ID).Is("restarts.#.cause", `["signal","request"]`).Text("restarts.0.id")
	r.turnIn("c", "pat").Finish("")
	other.Post(restartsPath+"/"+id+"/cancel", nil).Want(204)
	if <-prepared || restarted.Load() {
		t.Error("the host restarted")
	}
}

func TestABusinessCallHoldsARestart(t *testing.T) {
	r, restarted := openRestartable(t)
	shop := r.OpenShop()
	agent := r.LocalAgent(shop, "clerk", "*")
	reached, answer := make(chan struct{}, 1), make(chan struct{})
	shop.Intercept(func(http.ResponseWriter, *http.Request) bool {
		reached <- struct{}{}
		select {
		case <-answer:
		case <-t.Context().Done():
		}
		return false
	})
	replies := make(chan hosttest.Reply, 1)
	go func() {
		replies <- agent.Post("/agent-api/v1/tool-invocations", object{"invocation_id": "slow", "tool": "listOrders", "arguments": object{}})
	}()
	select {
	case <-reached:
	case reply := <-replies:
		t.Fatalf("the call did not reach the shop: %s", reply.Body)
	}
	r.Post("/admin/api/restart", nil).Want(202)
	r.WaitFor(restartsPath, "restarts.0.held_by.#.kind", `["business_call"]`).Is("restarts.0.here", "true")
	close(answer)
	(<-replies).Is("state", "executed")
	testenv.Eventually(t, "the host restarts", restarted.Load)
}

func TestAHostThatIsKilledWhileItsRestartWaitsReportsAtItsNextStart(t *testing.T) {
	r, _ := openRestartable(t)
	hung := r.turnIn("b", "pat")
	turn := r.turn("ada")
	r.Approved(turn, "restart_gateway", nil).Want(200)
	r.bot.Prompt("a")
	turn.Finish("")
	r.WaitFor(restartsPath, "restarts.0.held_by.#.run_id", `["`+hung.ID+`"]`)
	// A kill would leave the data directory as it is now.
	r.Replica(func(c *host.Config) {
		asker, err := os.ReadFile(filepath.Join(r.Config.DataDir, "restart-asked-by"))
		testenv.Check(t, err)
		write(t, string(asker), c.DataDir, "restart-asked-by")
	})
	r.bot.WaitReply("a", "has restarted")
}
