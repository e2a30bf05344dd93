-- +goose Up

ALTER TABLE invocations
    -- A copy of the device's label, so that it outlives the login.
    ADD COLUMN device text NOT NULL DEFAULT '',
    -- Sealed, and kept only while a write is uncertain: what was asked, and what the business system answered.
    ADD COLUMN arguments bytea,
    ADD COLUMN answer bytea,
    -- Its chat was erased, so it keeps no answer, not even one that arrives later.
    ADD COLUMN erased boolean NOT NULL DEFAULT false;

UPDATE invocations SET reason = 'no_result' WHERE state = 'failed' AND reason = 'uncertain';

-- The login that has taken over this one's calls and conversations. It is the latest, if there were several in a row.
ALTER TABLE agent_sessions ADD COLUMN replaced_by bigint;
CREATE INDEX agent_sessions_replaced ON agent_sessions (replaced_by) WHERE replaced_by IS NOT NULL;

-- Of a tool's result: how the call ended, which tool it was, and a business call's row in the journal.
ALTER TABLE entries
    ADD COLUMN call_outcome text NOT NULL DEFAULT '',
    ADD COLUMN tool text NOT NULL DEFAULT '',
    ADD COLUMN invocation bigint NOT NULL DEFAULT 0;

CREATE INDEX approvals_unused ON approvals (expires_at) WHERE status = 'approved' AND NOT used;

CREATE INDEX invocations_uncertain ON invocations (seq) WHERE state = 'reconciliation_required';

-- Who each login was. The JSON operators refuse an escaped NUL.
CREATE TEMPORARY TABLE logins ON COMMIT DROP AS
SELECT id, concat_ws('/', nullif(principal ->> 'tenant', ''), principal ->> 'id') AS person, device_label AS device
FROM (SELECT id, device_label, replace(principal::text, '\u0000', '\ufffd')::json AS principal FROM agent_sessions) s;

-- Of a login that is gone, the journal has the user. The audit log has the device, if they had authorized only one.
WITH authorized AS MATERIALIZED (
    SELECT at, target COLLATE "C" AS client, detail -> 'principal' ->> 'id' AS subject, detail ->> 'device' AS device
    FROM (SELECT at, target, replace(detail::text, '\u0000', '\ufffd')::json AS detail FROM audit_log WHERE action = 'agent.authorize') records
), gone AS (
    SELECT agent_session AS id, min(client) AS client, min(subject) AS subject, min(created_at) AS first_call FROM invocations i
    WHERE agent_session IS NOT NULL AND NOT EXISTS (SELECT FROM agent_sessions WHERE id = i.agent_session) GROUP BY agent_session
)
INSERT INTO logins
SELECT id, gone.subject, CASE WHEN min(device) = max(device) THEN min(device) ELSE '' END
FROM gone LEFT JOIN authorized a ON a.client = gone.client AND a.subject = gone.subject AND at <= first_call GROUP BY id, gone.subject;

UPDATE invocations SET device = logins.device FROM logins WHERE agent_session = logins.id AND logins.device <> '';

UPDATE approvals SET asked_by = person || coalesce(' on ' || nullif(device, ''), '') || ' (' || asked_by || ')'
FROM logins WHERE chat IS NULL AND asked_by = 'agent-session:' || logins.id;

UPDATE approvals a SET outcome = CASE state WHEN 'business_rejected' THEN 'rejected' WHEN 'reconciliation_required' THEN 'uncertain'
    WHEN 'failed' THEN CASE reason WHEN 'refused' THEN 'refused' ELSE 'failed' END ELSE state END
FROM invocations i WHERE i.approval = a.id AND used AND state IN ('executed', 'business_rejected', 'failed', 'reconciliation_required');
