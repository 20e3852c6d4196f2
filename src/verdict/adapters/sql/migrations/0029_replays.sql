CREATE TABLE datasets (
    tenant_id TEXT NOT NULL,
    name TEXT NOT NULL,
    dataset_id TEXT NOT NULL,
    dataset TEXT NOT NULL,
    PRIMARY KEY (tenant_id, name)
);

-- `probe` is '' for a replay that a person started.
CREATE TABLE replays (
    tenant_id TEXT NOT NULL,
    replay_id TEXT NOT NULL,
    resume_key TEXT NOT NULL,
    probe TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    replay TEXT NOT NULL,
    PRIMARY KEY (tenant_id, replay_id)
);
CREATE INDEX replays_in_order ON replays (tenant_id, probe, started_at DESC);

-- Copies of calls, so that they outlive pruning. `set_id` is a dataset's or a replay's.
-- The columns from `trace_id` to `tags` repeat the call's fields, for erasure to find it by.
CREATE TABLE kept_calls (
    tenant_id TEXT NOT NULL,
    set_id TEXT NOT NULL,
    position BIGINT NOT NULL,
    trace_id TEXT NOT NULL,
    user_id_hash TEXT,
    session_id TEXT,
    request_id TEXT,
    agent_run_id TEXT,
    service_name TEXT,
    environment TEXT,
    step TEXT,
    provider TEXT,
    request_model TEXT,
    response_model TEXT,
    started_at BIGINT NOT NULL,
    tags {json} NOT NULL,
    recorded TEXT NOT NULL,
    answers TEXT NOT NULL,
    PRIMARY KEY (tenant_id, set_id, position)
);
CREATE INDEX kept_calls_by_trace ON kept_calls (tenant_id, trace_id);
