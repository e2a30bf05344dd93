# Example Prometheus rules. Scrape each replica's /metrics with a token that has system:read.
groups:
  - name: bulkhead
    rules:
      - alert: BulkheadDatabaseUnreachable
        expr: bulkhead_database_up == 0
        for: 1m
        annotations:
          summary: A replica cannot read its database, so webhooks get 503 and polls wait.
      - alert: BulkheadConnectionFailing
        expr: max(bulkhead_connections{status="error"}) > 0
        for: 10m
        annotations:
          summary: A connection is in error. Its page in the panel has the cause.
      - alert: BulkheadConnectorCrashing
        expr: sum by (connector) (increase(bulkhead_connector_crashes_total[15m])) > 0
        annotations:
          summary: A connector has crashed. The pages of its connections have the input and the cause.
      - alert: BulkheadSendsFailing
        expr: max(bulkhead_connections_sends_failing) > 0
        for: 5m
        annotations:
          summary: A connection's sends are failing. Its page has the cause, and the Outbox lists the messages.
      - alert: BulkheadOutboxStuck
        expr: max(bulkhead_outbox_oldest_seconds) > 900
        annotations:
          summary: A message has waited for more than 15 minutes to be sent.
      - alert: BulkheadSendsNeedAttention
        expr: max(bulkhead_outbox_troubled) > 0
        for: 30m
        annotations:
          summary: Failed or unknown sends wait for Retry or Discard.
      - alert: BulkheadWriteUncertain
        expr: max(bulkhead_writes_uncertain) > 0
        for: 1m
        annotations:
          summary: A write to a business system may or may not have happened. Check there, and settle it on the Approvals page.
      - alert: BulkheadAgentBehind
        expr: max(bulkhead_runs_due) > 20
        for: 10m
        annotations:
          summary: Turns are waiting. Check the model, or the outside engine.
      - alert: BulkheadTurnsHeld
        expr: max(bulkhead_runs_held) > 0
        for: 5m
        annotations:
          summary: A conversation gets no answer, because its instructions cannot be read. The Overview has the cause.
      - alert: BulkheadDriveStopped
        expr: max(bulkhead_drive_syncs_stopped) > 0
        for: 30m
        annotations:
          summary: A Drive sync has failed, or waits for a confirmation.
      - alert: BulkheadServerErrors
        expr: sum(rate(bulkhead_http_request_duration_seconds_count{status=~"5.."}[5m])) > 0.1
        for: 10m
        annotations:
          summary: Requests are failing. The log has each one's request id.
