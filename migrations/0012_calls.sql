-- +goose Up

-- A route's or a client's name can be given out again. Its number cannot.
CREATE SEQUENCE route_ids;
ALTER TABLE routes ADD COLUMN id bigint NOT NULL UNIQUE DEFAULT nextval('route_ids');
ALTER TABLE clients ADD COLUMN key bigint GENERATED ALWAYS AS IDENTITY UNIQUE;

-- These rows list routes by name. Each draws a number when it is made, and a name in it stands only for a route
-- with a lower id, which is the route that had the name then.
ALTER TABLE authorizations ADD COLUMN routes_below bigint NOT NULL DEFAULT nextval('route_ids');
ALTER TABLE agent_sessions ADD COLUMN routes_below bigint NOT NULL DEFAULT nextval('route_ids');
ALTER TABLE agent_conversations ADD COLUMN routes_below bigint NOT NULL DEFAULT nextval('route_ids');

-- A journal entry's owner is a hash that is sealed into the entry, so it cannot be rewritten. The clients and
-- operators that may have entries under their name keep that owner. Their successors' owners include the key.
ALTER TABLE clients ADD COLUMN journal_by_name boolean NOT NULL DEFAULT true;
ALTER TABLE operators ADD COLUMN journal_by_name boolean NOT NULL DEFAULT true;
ALTER TABLE operators ALTER COLUMN journal_by_name SET DEFAULT false;

-- A digest of the operator's password hash when they authorized the agent. The login ends when it differs.
ALTER TABLE agent_sessions ADD COLUMN password_digest bytea;

-- Why an approval was withdrawn. Its status is then 'expired', which every version refuses to spend.
ALTER TABLE approvals ADD COLUMN withdrawn text NOT NULL DEFAULT '';
-- Who decided it, as an approval.Decider.
ALTER TABLE approvals ADD COLUMN decider json NOT NULL DEFAULT '{}';

ALTER TABLE invocations
    -- NULL if it is not known, and 0 if the client was gone when this column was added.
    ADD COLUMN client_key bigint,
    -- If provider is empty, it and the scope are not known. route_id and provider_key are then upper bounds.
    ADD COLUMN route_id bigint NOT NULL DEFAULT 0,
    ADD COLUMN provider text NOT NULL DEFAULT '',
    ADD COLUMN provider_key bigint NOT NULL DEFAULT 0,
    ADD COLUMN scope text NOT NULL DEFAULT '',
    -- What the call's approval is bound to.
    ADD COLUMN operation_digest bytea,
    -- Where the call goes, and with which generation of the provider's settings.
    ADD COLUMN address_digest bytea,
    ADD COLUMN provider_generation bigint NOT NULL DEFAULT 0,
    -- Like request_hash, but the same for every spelling of a number.
    ADD COLUMN value_hash bytea,
    ADD COLUMN ended_at timestamptz;

CREATE INDEX invocations_writes ON invocations (owner, coalesce(value_hash, request_hash)) WHERE writes;
CREATE INDEX invocations_by_approval ON invocations (approval) WHERE state = 'awaiting_approval';

-- The audit log tells which names were already given out again, and which passwords were changed.
CREATE TEMPORARY TABLE last_events ON COMMIT DROP AS
SELECT CASE WHEN action LIKE 'operator.%' AND action <> 'operator.delete' THEN 'password' ELSE action END AS action, target COLLATE "C" AS target, max(at) AS at
FROM audit_log
WHERE action IN ('route.delete', 'client.delete', 'connection.delete', 'operator.delete', 'operator.reset_password', 'operator.change_password')
    OR action = 'operator.update' AND detail::text LIKE '%"new_password":true%'
GROUP BY 1, 2;
CREATE INDEX ON last_events (action, target);

UPDATE agent_sessions s SET
    routes = ARRAY(SELECT name FROM unnest(s.routes) name
        WHERE NOT EXISTS (SELECT FROM last_events WHERE action = 'route.delete' AND target = name AND at > s.created_at)),
    password_digest = (SELECT sha256(convert_to(password_hash, 'UTF8')) FROM operators WHERE name = s.operator),
    revoked = revoked OR EXISTS (SELECT FROM last_events WHERE action = 'password' AND target = s.operator AND at > s.created_at);

UPDATE agent_conversations c SET targets = (
    SELECT coalesce(json_agg(entry), '[]') FROM json_array_elements(c.targets) entry
    WHERE NOT EXISTS (SELECT FROM last_events WHERE action = 'route.delete' AND target = entry ->> 'Route' AND at > c.created_at));

UPDATE invocations i SET
    client_key = coalesce((SELECT key FROM clients WHERE app_id = i.client
        AND NOT EXISTS (SELECT FROM last_events WHERE action = 'client.delete' AND target = i.client AND at > i.created_at)), 0),
    route_id = coalesce((SELECT r.id FROM routes r WHERE route_key = i.route
        AND NOT EXISTS (SELECT FROM last_events WHERE action = 'route.delete' AND target = i.route AND at > i.created_at)), 0),
    -- With 0, no provider matches, so the result is withheld from a successor that has the same owner.
    provider_key = CASE WHEN EXISTS (
        SELECT FROM last_events WHERE at > i.created_at AND (
            action = 'client.delete' AND target = i.client
            OR action = 'operator.delete' AND 'operator:' || target = i.subject
            OR action = 'connection.delete' AND target IN (SELECT unnest(providers) FROM routes WHERE route_key = i.route))
    ) THEN 0 ELSE (SELECT coalesce(max(key), 0) FROM connections) END;

-- For the entries of a replica that has not been upgraded yet.
ALTER TABLE invocations ALTER COLUMN route_id SET DEFAULT nextval('route_ids'), ALTER COLUMN provider_key SET DEFAULT 9223372036854775807;
