package connectortest

import (
	"testing"

	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/driver"
)

// The kit converts the driver's outcomes by value, so the two lists must agree.
func TestOutcomesMatchTheDrivers(t *testing.T) {
	for kit, host := range map[Outcome]driver.Outcome{
		Sent: driver.Sent, Retry: driver.Retry, Failed: driver.Failed, Unknown: driver.Unknown,
	} {
		if kit != Outcome(host) {
			t.Errorf("the kit has %q where the driver has %q", kit, host)
		}
	}
	for kit, host := range map[InvokeOutcome]driver.InvokeOutcome{
		Executed: driver.Executed, Rejected: driver.Rejected, Refused: driver.Refused, Unsent: driver.Unsent, Uncertain: driver.Uncertain,
	} {
		if kit != InvokeOutcome(host) {
			t.Errorf("the kit has %q where the driver has %q", kit, host)
		}
	}
}
