-- The snapshot of a run's current revision. It is never updated: a change to the run deletes it.
CREATE TABLE run_analyses (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    analysis_version TEXT NOT NULL,
    turns BIGINT NOT NULL,
    looping_turns BIGINT NOT NULL,
    events BIGINT NOT NULL,
    model_calls BIGINT NOT NULL,
    failed_model_calls BIGINT NOT NULL,
    tool_calls BIGINT NOT NULL,
    tool_results BIGINT NOT NULL,
    tool_errors BIGINT NOT NULL,
    commands BIGINT NOT NULL,
    failed_commands BIGINT NOT NULL,
    tests BIGINT NOT NULL,
    failed_tests BIGINT NOT NULL,
    retries BIGINT NOT NULL,
    feedback BIGINT NOT NULL,
    negative_feedback BIGINT NOT NULL,
    outcomes TEXT NOT NULL,
    evidence_coverage TEXT NOT NULL,
    findings TEXT NOT NULL,
    PRIMARY KEY (tenant_id, run_id),
    FOREIGN KEY (tenant_id, run_id) REFERENCES agent_runs (tenant_id, run_id) ON DELETE CASCADE
);

-- The codes of each snapshot's findings, for filters and totals.
CREATE TABLE run_findings (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    code TEXT NOT NULL,
    PRIMARY KEY (tenant_id, run_id, code),
    FOREIGN KEY (tenant_id, run_id) REFERENCES run_analyses (tenant_id, run_id) ON DELETE CASCADE
) {clustered};

CREATE INDEX agent_events_by_trace ON agent_events (tenant_id, trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX agent_runs_by_source ON agent_runs (tenant_id, source_session_id);
