CREATE TABLE evaluator_samples (
    tenant_id TEXT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    sample_rate DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant_id, evaluator_fingerprint)
);

CREATE TABLE evaluator_health (
    tenant_id TEXT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    evaluated_at BIGINT NOT NULL,
    health_id TEXT NOT NULL,
    sentinel_set_name TEXT NOT NULL,
    sentinel_set_fingerprint TEXT NOT NULL,
    status TEXT NOT NULL,
    correct_examples BIGINT NOT NULL,
    total_examples BIGINT NOT NULL,
    example_agreement DOUBLE PRECISION,
    example_confidence_low DOUBLE PRECISION,
    example_confidence_high DOUBLE PRECISION,
    correct_labels BIGINT NOT NULL,
    total_labels BIGINT NOT NULL,
    error_count BIGINT NOT NULL,
    minimum_examples BIGINT NOT NULL,
    agreement_threshold DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (tenant_id, evaluator_fingerprint, evaluated_at, health_id)
);

CREATE TABLE judge_runs (
    tenant_id TEXT NOT NULL,
    run_id TEXT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    sample_rate DOUBLE PRECISION NOT NULL,
    status TEXT NOT NULL,
    reason TEXT,
    started_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    planned BIGINT NOT NULL,
    judged BIGINT NOT NULL,
    top_ups BIGINT NOT NULL,
    unreadable BIGINT NOT NULL,
    errors BIGINT NOT NULL,
    judged_elsewhere BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    input_tokens BIGINT,
    output_tokens BIGINT,
    cost_usd DOUBLE PRECISION,
    uncosted_calls BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, run_id)
);
CREATE INDEX judge_runs_by_time ON judge_runs (tenant_id, started_at);

-- A claim holds for as long as its run keeps updating its own row.
CREATE TABLE judge_claims (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    run_id TEXT NOT NULL,
    PRIMARY KEY (tenant_id, trace_row, evaluator_fingerprint),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
) {clustered};

-- People's labels. They belong to a dimension's name, so that a new judge can be measured against them.
CREATE TABLE labels (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    dimension TEXT NOT NULL,
    labelled_by TEXT NOT NULL,
    verdict TEXT NOT NULL,
    note TEXT NOT NULL,
    labelled_at BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, trace_row, dimension, labelled_by),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
) {clustered};

-- Traces that were picked at random for labelling. Only their labels correct a pass rate.
CREATE TABLE label_draws (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, trace_row),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
) {clustered};
