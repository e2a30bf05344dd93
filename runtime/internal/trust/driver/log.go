package driver

import (
	"log/slog"

	"github.com/bulkhead-host/bulkhead/runtime/fault"
)

// log writes a redacted line to the connection's log. Lines over the rate limit are dropped.
func (d *Driver) log(level slog.Level, format string, args ...any) {
	if d.logLimiter.Allow() {
		d.store.Log(level, d.sanitize(fault.Sprintf(format, args...)))
	}
}

// logOutput takes a line that the guest has printed.
func (d *Driver) logOutput(line string) { d.log(slog.LevelInfo, "%s", line) }
