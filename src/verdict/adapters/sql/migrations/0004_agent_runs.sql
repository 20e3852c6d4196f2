CREATE TABLE source_sessions (
    tenant_id TEXT NOT NULL,
    source_session_id TEXT NOT NULL,
    source_kind TEXT NOT NULL,
    source_locator_hash TEXT,
    started_at BIGINT,
    observed_at BIGINT,
    ended_at BIGINT,
    PRIMARY KEY (tenant_id, source_session_id)
) {clustered};

-- `id` is drawn when the run is first stored, and `revision` whenever it or its evidence changes.
CREATE TABLE agent_runs (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    source_session_id TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    ended_at BIGINT,
    agent_name TEXT,
    agent_version TEXT,
    configuration_fingerprint TEXT,
    session_id TEXT,
    parent_run_id TEXT,
    service_name TEXT,
    environment TEXT,
    instance_id TEXT,
    PRIMARY KEY (tenant_id, run_id)
) {clustered};
CREATE UNIQUE INDEX agent_runs_in_order ON agent_runs (tenant_id, id);
CREATE INDEX agent_runs_by_time ON agent_runs (tenant_id, started_at, id);
CREATE INDEX agent_runs_by_parent ON agent_runs (tenant_id, parent_run_id) WHERE parent_run_id IS NOT NULL;

CREATE TABLE agent_turns (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    ended_at BIGINT,
    request_state TEXT NOT NULL,
    response_state TEXT NOT NULL,
    input_tokens BIGINT,
    cached_input_tokens BIGINT,
    cache_write_input_tokens BIGINT,
    output_tokens BIGINT,
    reasoning_output_tokens BIGINT,
    total_tokens BIGINT,
    token_usage_basis TEXT,
    request_truncated SMALLINT NOT NULL,
    response_truncated SMALLINT NOT NULL,
    user_request_redacted TEXT,
    final_response_redacted TEXT,
    PRIMARY KEY (tenant_id, run_id, turn_id),
    FOREIGN KEY (tenant_id, run_id) REFERENCES agent_runs (tenant_id, run_id) ON DELETE CASCADE
);

-- trace_id is no foreign key: evidence of a call outlives its text, and may arrive before it.
CREATE TABLE agent_events (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    turn_id TEXT NOT NULL,
    sequence BIGINT NOT NULL,
    occurred_at BIGINT NOT NULL,
    event_type TEXT NOT NULL,
    status TEXT NOT NULL,
    provenance TEXT NOT NULL,
    privacy_classification TEXT NOT NULL,
    omission_reason TEXT,
    trace_id TEXT,
    producer_id TEXT,
    producer_sequence BIGINT,
    parent_event_id TEXT,
    attributes TEXT NOT NULL,
    PRIMARY KEY (tenant_id, run_id, event_id),
    FOREIGN KEY (tenant_id, run_id, turn_id) REFERENCES agent_turns (tenant_id, run_id, turn_id) ON DELETE CASCADE
);
CREATE INDEX agent_events_in_order ON agent_events (tenant_id, run_id, turn_id, sequence);
