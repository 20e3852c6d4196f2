CREATE TABLE evaluators (
    tenant_id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    name TEXT NOT NULL,
    provider TEXT NOT NULL,
    models TEXT NOT NULL,
    dimensions TEXT NOT NULL,
    PRIMARY KEY (tenant_id, fingerprint)
);

CREATE TABLE judgments (
    tenant_id TEXT NOT NULL,
    judgment_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    trace_id TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    status TEXT NOT NULL,
    top_up SMALLINT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cost_usd DOUBLE PRECISION,
    error TEXT,
    position_swap_consistent SMALLINT,
    dimensions TEXT NOT NULL,
    rubric_name TEXT NOT NULL,
    rubric_version TEXT NOT NULL,
    judge_models TEXT NOT NULL,
    evaluator_provider TEXT NOT NULL,
    evaluator_config TEXT NOT NULL,
    expected_dimensions TEXT NOT NULL,
    PRIMARY KEY (tenant_id, judgment_id),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
);
CREATE INDEX judgments_by_trace ON judgments (tenant_id, trace_row, evaluator_fingerprint);

-- Derived from judgments: each evaluator's standing word (pass, fail, unclear or error) on each dimension.
CREATE TABLE verdicts (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    dimension TEXT NOT NULL,
    verdict TEXT NOT NULL,
    top_up SMALLINT NOT NULL,
    PRIMARY KEY (tenant_id, trace_row, evaluator_fingerprint, dimension),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
) {clustered};
