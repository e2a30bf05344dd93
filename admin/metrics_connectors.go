package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/bulkhead-host/bulkhead/runtime/connection/diagnostics"
)

var (
	connectorLabels = []string{"connector", "op"}

	connectorCalls = prometheus.NewDesc("bulkhead_connector_calls_total",
		"Calls into a connector on this replica.", connectorLabels, nil)
	connectorCrashes = prometheus.NewDesc("bulkhead_connector_crashes_total",
		"Calls in which a connector trapped, exceeded a limit or broke the ABI.", connectorLabels, nil)
	connectorDuration = prometheus.NewDesc("bulkhead_connector_call_duration_seconds",
		"Time that a call into a connector took, with its requests.", connectorLabels, nil)
)

// connectorCollector reports this replica's calls, crashes and time, by connector and op.
type connectorCollector struct{ diagnostics *diagnostics.Service }

func (c connectorCollector) Describe(out chan<- *prometheus.Desc) {
	out <- connectorCalls
	out <- connectorCrashes
	out <- connectorDuration
}

func (c connectorCollector) Collect(out chan<- prometheus.Metric) {
	for _, f := range c.diagnostics.Figures() {
		// The counters start at 0, since an alert on a rise would miss a series that began at 1.
		out <- prometheus.MustNewConstMetric(connectorCalls, prometheus.CounterValue, float64(f.Calls), f.Connector, string(f.Op))
		out <- prometheus.MustNewConstMetric(connectorCrashes, prometheus.CounterValue, float64(f.Crashes), f.Connector, string(f.Op))
		if f.Calls > 0 {
			out <- prometheus.MustNewConstHistogram(connectorDuration, f.Calls, f.Time.Seconds(), f.AtMost, f.Connector, string(f.Op))
		}
	}
}
