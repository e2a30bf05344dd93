-- +goose Up

-- Schema 8 names only the columns that it knows, so its records have the defaults.
ALTER TABLE audit_log
    -- Tells an operator from another party of the same name.
    ADD COLUMN actor_kind text NOT NULL DEFAULT '',
    -- These two are copies, so that they outlive the token, the operator and the login.
    ADD COLUMN actor_label text NOT NULL DEFAULT '',
    ADD COLUMN via json NOT NULL DEFAULT '{}',
    -- All that the Audit page shows of the record. A host fills it in where it is missing.
    ADD COLUMN search_text text,
    -- A refused attempt is counted in the record of an equal one. attempt_group is whose allowance of records it uses.
    ADD COLUMN attempt_group text,
    ADD COLUMN times bigint NOT NULL DEFAULT 1,
    ADD COLUMN last_at timestamptz;

CREATE INDEX audit_log_unsearchable ON audit_log (id) WHERE search_text IS NULL;
CREATE INDEX audit_log_attempts ON audit_log (attempt_group, at) WHERE attempt_group IS NOT NULL;

-- Earlier records name a local agent by its number alone, which means nothing once its login is deleted.
UPDATE audit_log SET actor_kind = 'agent', actor_label = concat_ws('/', nullif(s.principal ->> 'tenant', ''), s.principal ->> 'id'),
    via = json_build_object('way', 'device', 'name', s.device_label)
-- The JSON operators refuse an escaped NUL.
FROM (SELECT id, device_label, replace(principal::text, '\u0000', '\ufffd')::json AS principal FROM agent_sessions) s
WHERE actor = 'agent-session:' || s.id;

-- The journal outlives a login.
UPDATE audit_log SET actor_kind = 'agent', actor_label = subject, via = json_build_object('way', 'device', 'name', device)
FROM (SELECT agent_session, min(subject) AS subject, min(device) AS device FROM invocations GROUP BY agent_session) calls
WHERE actor = 'agent-session:' || agent_session AND actor_label = '';

-- Schema 8 let an operator take a name under which the host installs connectors. A bundled connector is the host's upload.
UPDATE audit_log upload SET actor_kind = 'operator'
WHERE action = 'connector.upload' AND actor IN ('bulkhead', 'plugin_path')
    AND NOT EXISTS (SELECT FROM connector_bundles WHERE strpos(upload.detail::text, digest) > 0)
    AND (EXISTS (SELECT FROM operators WHERE name = upload.actor AND created_at <= upload.at)
        OR EXISTS (SELECT FROM audit_log removal WHERE removal.action = 'operator.delete' AND removal.target = upload.actor AND removal.id > upload.id));

-- A new connection's id is compared with the others in any letter case. Stored pairs stay, so the index is not unique.
CREATE INDEX connections_by_lower_id ON connections (lower(id));
