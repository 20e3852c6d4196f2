-- Times are microseconds since 1970, and flags are 0 or 1. An `id` is a row number from row_ids.

-- A link stands for a list of messages: its parent's list and one more. A resent history adds no links.
CREATE TABLE message_links (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    digest TEXT NOT NULL,
    parent_id BIGINT,
    message_id BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, id)
) {clustered};
-- The message comes before the digest, so that new links are written at the end and not all over the index.
CREATE UNIQUE INDEX message_links_by_message ON message_links (tenant_id, message_id, digest);
CREATE INDEX message_links_by_parent ON message_links (tenant_id, parent_id) WHERE parent_id IS NOT NULL;

-- Facts only. The text is the list at content_id, and content_parts says what its messages are.
CREATE TABLE traces (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    started_at BIGINT NOT NULL,
    unit BIGINT NOT NULL,
    sample_position DOUBLE PRECISION NOT NULL,
    workload TEXT,
    provider_error SMALLINT,
    response_empty SMALLINT,
    refusal_signature SMALLINT,
    valid_json SMALLINT,
    code_fence SMALLINT,
    truncated SMALLINT,
    tool_call SMALLINT,
    apology_start SMALLINT,
    judge_eligible SMALLINT NOT NULL,
    hedge_phrases BIGINT,
    response_characters BIGINT,
    latency_ms DOUBLE PRECISION,
    time_to_first_token_ms DOUBLE PRECISION,
    cost_usd DOUBLE PRECISION,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cached_input_tokens BIGINT,
    cache_write_input_tokens BIGINT,
    reasoning_output_tokens BIGINT,
    temperature DOUBLE PRECISION,
    max_tokens BIGINT,
    ended_at BIGINT,
    provider TEXT,
    operation TEXT NOT NULL,
    request_model TEXT,
    response_model TEXT,
    finish_reason TEXT,
    service_name TEXT,
    environment TEXT,
    cluster_id TEXT,
    system_prompt_fingerprint TEXT,
    trace_id TEXT NOT NULL,
    session_id TEXT,
    agent_run_id TEXT,
    user_id_hash TEXT,
    parent_span_id TEXT,
    response_id TEXT,
    content_id BIGINT,
    content_parts SMALLINT NOT NULL,
    question_id BIGINT,
    answer_id BIGINT,
    tags {json} NOT NULL,
    PRIMARY KEY (tenant_id, id)
) {clustered};
-- The ID comes first so that trusted code can also look across tenants.
CREATE UNIQUE INDEX traces_by_trace_id ON traces (trace_id, tenant_id);
CREATE INDEX traces_by_time ON traces (tenant_id, started_at, id);
CREATE INDEX traces_by_content ON traces (tenant_id, content_id);
CREATE INDEX traces_by_session ON traces (tenant_id, session_id, started_at) WHERE session_id IS NOT NULL;
CREATE INDEX traces_by_run ON traces (tenant_id, agent_run_id, started_at) WHERE agent_run_id IS NOT NULL;
CREATE INDEX traces_by_span ON traces (tenant_id, parent_span_id) WHERE parent_span_id IS NOT NULL;

-- Rollups, changed in the same transaction as the traces. A day is counted from 1970, and '' is unknown.
CREATE TABLE daily_totals (
    tenant_id TEXT NOT NULL,
    day BIGINT NOT NULL,
    workload TEXT NOT NULL,
    service_name TEXT NOT NULL,
    environment TEXT NOT NULL,
    provider TEXT NOT NULL,
    model TEXT NOT NULL,
    release_tag TEXT NOT NULL,
    calls BIGINT NOT NULL,
    ended_calls BIGINT NOT NULL,
    failed_calls BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    input_known_calls BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    output_known_calls BIGINT NOT NULL,
    token_complete_calls BIGINT NOT NULL,
    cached_input_tokens BIGINT NOT NULL,
    uncached_input_tokens BIGINT NOT NULL,
    input_breakdown_known_calls BIGINT NOT NULL,
    latency_ms DOUBLE PRECISION NOT NULL,
    latency_known_calls BIGINT NOT NULL,
    cost_usd DOUBLE PRECISION NOT NULL,
    cost_known_calls BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, day, workload, service_name, environment, provider, model, release_tag)
) {clustered};

-- Application calls only, in the buckets of domain/histogram.py.
CREATE TABLE daily_latencies (
    tenant_id TEXT NOT NULL,
    day BIGINT NOT NULL,
    bucket BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, day, bucket)
) {clustered};

CREATE TABLE spans (
    tenant_id TEXT NOT NULL,
    span_id TEXT NOT NULL,
    name TEXT NOT NULL,
    trace_id TEXT,
    parent_name TEXT,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    duration_ms DOUBLE PRECISION,
    attributes TEXT NOT NULL,
    error TEXT,
    PRIMARY KEY (tenant_id, span_id)
);
CREATE INDEX spans_by_trace ON spans (trace_id, tenant_id) WHERE trace_id IS NOT NULL;
CREATE INDEX spans_by_time ON spans (tenant_id, started_at);
