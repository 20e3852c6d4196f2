-- The scores that are counted together. `key` is the name, followed by `@` and the rater if it stands apart.
CREATE TABLE score_series (
    tenant_id TEXT NOT NULL,
    key TEXT NOT NULL,
    name TEXT NOT NULL,
    kind TEXT,
    lower_is_better SMALLINT NOT NULL,
    created_at BIGINT NOT NULL,
    is_defined SMALLINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, key)
) {clustered};

-- `target` names the kind of ID. A flag is the number 0 or 1. Verdicts, labels and runs' outcomes are copied here.
-- `target_at` is when the target began, and is null until it is stored. `trace_row` is its first call.
CREATE TABLE scores (
    tenant_id TEXT NOT NULL,
    target_id TEXT NOT NULL,
    target TEXT NOT NULL,
    name TEXT NOT NULL,
    source TEXT NOT NULL,
    series TEXT NOT NULL,
    number DOUBLE PRECISION,
    category TEXT,
    created_at BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    target_at BIGINT,
    trace_row BIGINT,
    import_id TEXT,
    comment TEXT,
    PRIMARY KEY (tenant_id, target_id, target, name, source)
) {clustered};
CREATE INDEX scores_by_time ON scores (tenant_id, series, target_at, number, category);
CREATE INDEX scores_by_value ON scores (tenant_id, series, category, number, target_at);
CREATE INDEX scores_waiting ON scores (tenant_id, received_at) WHERE target_at IS NULL;
CREATE INDEX scores_by_import ON scores (tenant_id, import_id) WHERE import_id IS NOT NULL;
CREATE INDEX agent_runs_by_session ON agent_runs (tenant_id, session_id) WHERE session_id IS NOT NULL;

-- The outermost span around a call, or the trace ID that its source gave it.
ALTER TABLE traces ADD COLUMN request_id TEXT;
UPDATE traces SET request_id = (
    SELECT s.request_id FROM spans s WHERE s.tenant_id = traces.tenant_id AND s.span_id = traces.parent_span_id
) WHERE parent_span_id IS NOT NULL;
CREATE INDEX traces_by_request ON traces (tenant_id, request_id, started_at) WHERE request_id IS NOT NULL;

-- The source's own IDs, by which its scores name a span.
ALTER TABLE source_spans ADD COLUMN span_id TEXT;
ALTER TABLE source_spans ADD COLUMN request_id TEXT;
CREATE INDEX source_spans_by_span_id ON source_spans (tenant_id, span_id) WHERE span_id IS NOT NULL;
