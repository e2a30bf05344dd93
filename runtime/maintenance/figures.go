package maintenance

import (
	"context"
	"time"

	"github.com/bulkhead-host/bulkhead/runtime/connection/messages"
	"github.com/bulkhead-host/bulkhead/runtime/internal/store/lease"
	"github.com/bulkhead-host/bulkhead/runtime/operator/access"
	"github.com/bulkhead-host/bulkhead/runtime/session/approval"
)

// Counts are the current totals, across all replicas.
type Counts struct {
	Running          int64   `db:"running" json:"connections_running"`
	Starting         int64   `db:"starting" json:"connections_starting"`
	Failing          int64   `db:"failing" json:"connections_error"`
	SendsFailing     int64   `db:"sends_failing" json:"connections_sends_failing"`
	Disabled         int64   `db:"disabled" json:"connections_disabled"`
	Queued           int64   `db:"queued" json:"outbox_queued"`
	OldestQueued     float64 `db:"oldest_queued" json:"outbox_oldest_seconds"`
	Stuck            int64   `db:"stuck" json:"outbox_stuck"`
	NeedsAttention   int64   `db:"troubled" json:"outbox_troubled"`
	PendingApprovals int64   `db:"pending_approvals" json:"approvals_pending"`
	RunsRunning      int64   `db:"runs_running" json:"runs_running"`
	RunsDue          int64   `db:"runs_due" json:"runs_due"`
	RunsHeld         int64   `db:"runs_held" json:"runs_held"`
	DriveStopped     int64   `db:"drive_stopped" json:"drive_syncs_stopped"`
	Replicas         int64   `db:"replicas" json:"replicas"`
}

// Counts returns the current totals.
func (s *Service) Counts(ctx context.Context) (c Counts, err error) {
	err = s.config.DB.GetContext(ctx, &c, `
		SELECT * FROM (
			SELECT count(*) FILTER (WHERE state = 'running' AND NOT sends_fail) AS running, count(*) FILTER (WHERE state = 'starting') AS starting,
				count(*) FILTER (WHERE state = 'error' OR state = 'running' AND sends_fail) AS failing,
				count(*) FILTER (WHERE enabled AND sends_fail) AS sends_failing, count(*) FILTER (WHERE state = 'disabled') AS disabled
			FROM (
				SELECT CASE WHEN NOT enabled THEN 'disabled'
					WHEN l.generation = c.generation AND reported_epoch = epoch AND holder IN `+lease.LiveReplicasSQL+` THEN state ELSE 'starting' END AS state,
					enabled, (key, c.generation) IN `+messages.SendsFailingSQL+` AS sends_fail
				FROM connections c LEFT JOIN leases l ON connection_key = key
			) states
		) connections, (
			SELECT count(*) AS queued, coalesce(extract(epoch FROM now() - min(created_at)), 0) AS oldest_queued FROM outbox WHERE status = 'queued'
		) outbox, (
			SELECT (SELECT count(*) FROM outbox WHERE `+messages.NeedsAttentionSQL+`) AS troubled,
				(SELECT count(*) FROM outbox WHERE `+messages.StuckSQL+`) AS stuck,
				(SELECT count(*) FROM approvals WHERE status = 'pending' AND expires_at > now()) AS pending_approvals,
				(SELECT count(*) FROM runs WHERE status = 'running') AS runs_running,
				(SELECT count(*) FROM runs WHERE status = 'queued' AND due_at <= clock_timestamp()) AS runs_due,
				(SELECT count(*) FROM runs WHERE status = 'queued' AND held <> '') AS runs_held,
				(SELECT count(*) FROM drive_pairings WHERE stopped) AS drive_stopped,
				(SELECT count(*) FROM `+lease.LiveReplicasSQL+` r) AS replicas
		) rest`)
	return c, err
}

// Hour is what happened in one hour.
type Hour struct {
	Start    time.Time `db:"hour" json:"start"`
	Received int64     `db:"received" json:"received"`
	Sent     int64     `db:"sent" json:"sent"`
	// Failed counts sends that failed, or whose outcome is unknown.
	Failed       int64   `db:"failed" json:"failed"`
	GuestCalls   int64   `db:"calls" json:"guest_calls"`
	GuestSeconds float64 `db:"seconds" json:"guest_seconds"`
}

// maxCrashed is how many connections an Overview names.
const maxCrashed = 10

// Overview is the current totals and the last day's activity.
type Overview struct {
	Counts
	// Crashed names the connections that keep an input on which their connector crashed in the last day, the latest first.
	// Such a connection goes on running, and may have skipped a message.
	Crashed []string `json:"crashed"`
	// Hours are the last 24, oldest first.
	Hours []Hour `json:"hours"`
}

// Overview returns the figures for the panel's overview. It counts only the approvals, and names only the connections, that the caller can open.
func (s *Service) Overview(ctx context.Context, by access.Caller) (o Overview, err error) {
	if o.Counts, err = s.Counts(ctx); err != nil {
		return o, err
	}
	if o.PendingApprovals, err = approval.CountPending(ctx, s.config.DB, by); err != nil {
		return o, err
	}
	o.Crashed = []string{}
	if err = s.config.DB.SelectContext(ctx, &o.Crashed, `
		SELECT c.id FROM crashed_inputs i JOIN connections c ON c.key = connection_key
		WHERE at > now() - interval '24 hours' AND $3 AND `+access.InScopeSQL("c.id", 2)+`
		GROUP BY c.id ORDER BY max(at) DESC, c.id LIMIT $1`, maxCrashed, by.Scope.Connections, by.Can(access.ConnectionsRead)); err != nil {
		return o, err
	}
	err = s.config.DB.SelectContext(ctx, &o.Hours, `
		SELECT hour, coalesce(received, 0) AS received, coalesce(sent, 0) AS sent, coalesce(failed, 0) AS failed,
			coalesce(calls, 0) AS calls, coalesce(seconds, 0) AS seconds
		FROM generate_series(date_trunc('hour', now()) - interval '23 hours', now(), interval '1 hour') AS hour
		LEFT JOIN (
			SELECT date_trunc('hour', received_at) AS hour, count(*) AS received FROM inbox WHERE received_at > now() - interval '24 hours' GROUP BY 1
		) i USING (hour)
		LEFT JOIN (
			SELECT date_trunc('hour', created_at) AS hour, count(*) FILTER (WHERE status = 'sent') AS sent, count(*) FILTER (WHERE status IN ('failed', 'unknown')) AS failed
			FROM outbox WHERE created_at > now() - interval '24 hours' AND action <> 'typing' GROUP BY 1
		) o USING (hour)
		LEFT JOIN guest_time USING (hour) ORDER BY hour`)
	return o, err
}

// ReplicaList lists the replicas that are running on this database.
type ReplicaList struct {
	Replicas []lease.Replica `json:"replicas"`
}

// Replicas lists the replicas that are alive.
func (s *Service) Replicas(ctx context.Context) (list ReplicaList, err error) {
	list.Replicas, err = lease.Replicas(ctx, s.config.DB)
	return list, err
}

// GuestTime returns how many guest calls this process has made, and how long they ran.
func (s *Service) GuestTime() (calls uint64, spent time.Duration) { return s.config.GuestTime() }

type guestTime struct {
	calls uint64
	spent time.Duration
}

// recordGuestTime adds the guest calls since its last run to the current hour's row.
func (s *Service) recordGuestTime(ctx context.Context, recorded *guestTime) error {
	calls, spent := s.config.GuestTime()
	if calls == recorded.calls {
		return nil
	}
	_, err := s.config.DB.ExecContext(ctx, `
		INSERT INTO guest_time AS g VALUES (date_trunc('hour', now()), $1, $2) ON CONFLICT (hour) DO UPDATE SET calls = g.calls + $1, seconds = g.seconds + $2`,
		calls-recorded.calls, (spent - recorded.spent).Seconds())
	if err == nil {
		*recorded = guestTime{calls, spent}
	}
	return err
}
