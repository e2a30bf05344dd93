package gate_test

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/tool/gate"
)

func TestOnlyACallThatIsKnownToReadLeavesItsRunUnmarked(t *testing.T) {
	var s spy
	reads := func(plan *gate.Plan) error {
		plan.ReadOnly = true
		return nil
	}
	f := newFixture(t, s.tool(gate.Tool{Name: "unknown"}), s.tool(gate.Tool{Name: "reader", ReadOnly: true}), s.tool(gate.Tool{Name: "read"}, reads),
		s.tool(gate.Tool{Name: "asks", ReadOnly: true}, deferApproval(new(string))))
	for tool, want := range map[string]string{"unknown": "true", "reader": "false", "read": "false", "asks": "true", "missing": "false"} {
		agent := f.chatRun(participant)
		f.SQL(`UPDATE runs SET repeatable = true WHERE id = $1`, agent.Run.ID)
		f.call(agent, tool, `{}`)
		if got := f.column(`SELECT (NOT repeatable)::text FROM runs WHERE id = $1`, agent.Run.ID)[0]; got != want {
			t.Errorf("after a call of %q the run's mark is %s, want %s", tool, got, want)
		}
	}
}
