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
