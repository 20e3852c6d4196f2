-- Nothing here refers to a trace by a key, so baselines and incidents outlive pruning.

-- Only `state` ever changes. `watch` is the monitor's memory before its first look.
CREATE TABLE monitor_policies (
    tenant_id TEXT NOT NULL,
    policy_id TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    policy TEXT NOT NULL,
    comparison TEXT NOT NULL,
    watch {bytes} NOT NULL,
    members {bytes} NOT NULL,
    PRIMARY KEY (tenant_id, policy_id)
);

CREATE TABLE monitors (
    tenant_id TEXT NOT NULL,
    name TEXT NOT NULL,
    revision BIGINT NOT NULL,
    monitor TEXT NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

-- Apart from its monitor, so that a run which completes no cohort neither reads nor rewrites it.
CREATE TABLE monitor_watches (
    tenant_id TEXT NOT NULL,
    name TEXT NOT NULL,
    watch {bytes} NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

CREATE TABLE monitor_looks (
    tenant_id TEXT NOT NULL,
    policy_id TEXT NOT NULL,
    number BIGINT NOT NULL,
    look TEXT NOT NULL,
    counts TEXT NOT NULL,
    PRIMARY KEY (tenant_id, policy_id, number)
);

CREATE TABLE monitor_incidents (
    tenant_id TEXT NOT NULL,
    incident_id TEXT NOT NULL,
    name TEXT NOT NULL,
    state TEXT NOT NULL,
    opened_at BIGINT NOT NULL,
    incident TEXT NOT NULL,
    PRIMARY KEY (tenant_id, incident_id)
);
CREATE INDEX monitor_incidents_in_order ON monitor_incidents (tenant_id, state, opened_at DESC);

CREATE TABLE monitor_events (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);

CREATE INDEX agent_runs_by_revision ON agent_runs (tenant_id, revision);
