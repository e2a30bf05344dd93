package admin

import (
	"context"
	"log/slog"
	"strconv"
	"time"

	"github.com/gofiber/fiber/v2/middleware/adaptor"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/bulkhead-host/bulkhead/runtime/connection/supervisor"
	"github.com/bulkhead-host/bulkhead/runtime/maintenance"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/tool/business"
)

type metrics struct {
	requests *prometheus.HistogramVec
	serve    func(*request) error
}

func newMetrics(service *maintenance.Service, hub *business.Hub, connections *supervisor.Supervisor, log *slog.Logger) *metrics {
	requests := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "bulkhead_http_request_duration_seconds", Help: "Time to answer a request, by route and status.",
	}, []string{"route", "status"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, stateCollector{service, hub, log}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	registry.MustRegister(connectorCollector{connections.Diagnostics()})
	handler := adaptor.HTTPHandler(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	return &metrics{requests: requests, serve: func(r *request) error {
		// The adaptor would read a body of any size.
		if _, err := r.body(0); err != nil {
			return err
		}
		return handler(r.Ctx)
	}}
}

func (m *metrics) observe(rt httpRoute, status int, took time.Duration) {
	m.requests.WithLabelValues(rt.method+" "+rt.path, strconv.Itoa(status)).Observe(took.Seconds())
}

// stateCollector reads the database at each scrape. The gauges are the same on every replica.
type stateCollector struct {
	maintenance *maintenance.Service
	hub         *business.Hub
	log         *slog.Logger
}

func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (s stateCollector) Collect(out chan<- prometheus.Metric) {
	emit := func(kind prometheus.ValueType, name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc("bulkhead_"+name, help, nil, labels), kind, value)
	}
	gauge := func(name, help string, value int64) { emit(prometheus.GaugeValue, name, help, float64(value), nil) }
	calls, spent := s.maintenance.GuestTime()
	emit(prometheus.CounterValue, "guest_calls_total", "Calls into connectors on this replica.", float64(calls), nil)
	emit(prometheus.CounterValue, "guest_seconds_total", "Time that connectors have executed on this replica.", spent.Seconds(), nil)

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	c, err := s.maintenance.Counts(ctx)
	var up, uncertain int64
	if err == nil {
		uncertain, err = s.hub.CountUncertain(ctx, access.Host)
	}
	if err == nil {
		up = 1
	}
	if gauge("database_up", "Whether this replica can read its database.", up); err != nil {
		s.log.Warn("reading the metrics", "error", err)
		return
	}
	for status, count := range map[string]int64{"running": c.Running, "starting": c.Starting, "error": c.Failing, "disabled": c.Disabled} {
		emit(prometheus.GaugeValue, "connections", "Connections by status.", float64(count), prometheus.Labels{"status": status})
	}
	gauge("connections_sends_failing", "Connections whose sends have failed since the last one that succeeded.", c.SendsFailing)
	gauge("outbox_stuck", "Queued entries that are not getting through.", c.Stuck)
	gauge("outbox_queued", "Outbox entries that wait to be sent.", c.Queued)
	gauge("outbox_oldest_seconds", "Age of the oldest of them.", int64(c.OldestQueued))
	gauge("outbox_troubled", "Failed and unknown entries that wait for an operator.", c.NeedsAttention)
	gauge("approvals_pending", "Approvals that wait for a person.", c.PendingApprovals)
	gauge("writes_uncertain", "Writes to business systems whose outcome is unknown, and that wait for an operator.", uncertain)
	gauge("runs_running", "Turns of the agent that are under way.", c.RunsRunning)
	gauge("runs_due", "Turns that wait to start.", c.RunsDue)
	gauge("runs_held", "Turns that cannot start, because their conversation's instructions cannot be read.", c.RunsHeld)
	gauge("drive_syncs_stopped", "Drive syncs that failed or wait for a confirmation.", c.DriveStopped)
	gauge("replicas", "Replicas that are alive.", c.Replicas)
}
