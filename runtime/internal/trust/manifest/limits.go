package manifest

import (
	"cmp"
	"time"

	"github.com/bulkhead-host/bulkhead/abi"
	"github.com/bulkhead-host/bulkhead/runtime/internal/trust/sandbox"
)

var (
	defaults = abi.Limits{MemoryMiB: 64, ExecutionMS: 2000, CallMS: 30_000, EnvelopeKiB: 4 << 10, WebhookKiB: 1 << 10, StateKiB: 1 << 10}
	ceilings = abi.Limits{MemoryMiB: 512, ExecutionMS: 30_000, CallMS: 300_000, EnvelopeKiB: 32 << 10, WebhookKiB: 25 << 10, StateKiB: 16 << 10}
)

// Limits returns a manifest's limits with the defaults filled in.
//
//	                default  ceiling
//	memory          64 MiB   512 MiB
//	execution       2 s      30 s
//	call            30 s     300 s
//	envelope        4 MiB    32 MiB
//	webhook body    1 MiB    25 MiB
//	state           1 MiB    16 MiB
func Limits(m *abi.Manifest) abi.Limits {
	requested := cmp.Or(m.Limits, &abi.Limits{})
	return abi.Limits{
		MemoryMiB:   cmp.Or(requested.MemoryMiB, defaults.MemoryMiB),
		ExecutionMS: cmp.Or(requested.ExecutionMS, defaults.ExecutionMS),
		CallMS:      cmp.Or(requested.CallMS, defaults.CallMS),
		EnvelopeKiB: cmp.Or(requested.EnvelopeKiB, defaults.EnvelopeKiB),
		WebhookKiB:  cmp.Or(requested.WebhookKiB, defaults.WebhookKiB),
		StateKiB:    cmp.Or(requested.StateKiB, defaults.StateKiB),
	}
}

// SandboxLimits returns the limits that the sandbox enforces.
func SandboxLimits(m *abi.Manifest) sandbox.Limits {
	limits := Limits(m)
	return sandbox.Limits{
		Memory:    limits.MemoryMiB << 20,
		Execution: time.Duration(limits.ExecutionMS) * time.Millisecond,
		Call:      time.Duration(limits.CallMS) * time.Millisecond,
		Envelope:  int(limits.EnvelopeKiB << 10),
	}
}

func (c *checker) limits() {
	limits := Limits(c.m)
	c.limit("memory_mib", limits.MemoryMiB, ceilings.MemoryMiB)
	c.limit("execution_ms", limits.ExecutionMS, ceilings.ExecutionMS)
	c.limit("call_ms", limits.CallMS, ceilings.CallMS)
	c.limit("envelope_kib", limits.EnvelopeKiB, ceilings.EnvelopeKiB)
	c.limit("webhook_kib", limits.WebhookKiB, ceilings.WebhookKiB)
	c.limit("state_kib", limits.StateKiB, ceilings.StateKiB)
	c.require(limits.WebhookKiB <= defaults.WebhookKiB || limits.WebhookKiB < limits.EnvelopeKiB,
		"limits.webhook_kib", "must be below envelope_kib (%d), since a body travels in an envelope; raise that too", limits.EnvelopeKiB)
}

func (c *checker) limit(key string, value, ceiling int64) {
	c.require(value > 0 && value <= ceiling, "limits."+key, "must be between 1 and %d; leave it out for the default", ceiling)
}
