-- What rescans remember of coding-agent histories. Threads, runs and records appear as hashes: no path or text.
CREATE TABLE history_threads (
    tenant_id TEXT NOT NULL,
    thread BIGINT NOT NULL,
    fingerprint TEXT,
    with_content SMALLINT NOT NULL,
    standing BIGINT NOT NULL,
    first_seen_until BIGINT NOT NULL,
    seen_until BIGINT NOT NULL,
    awaits BIGINT,
    completed_by TEXT NOT NULL,
    PRIMARY KEY (tenant_id, thread)
) {clustered};

-- Which thread is credited with a record that may have been copied to others.
CREATE TABLE history_claims (
    tenant_id TEXT NOT NULL,
    record BIGINT NOT NULL,
    thread BIGINT NOT NULL,
    run BIGINT,
    digest BIGINT,
    PRIMARY KEY (tenant_id, record)
) {clustered};

-- Copied from older stores, where they had no tenant. No tenant's query reads them.
CREATE TABLE legacy_drift_runs (
    run_id TEXT PRIMARY KEY,
    analysis_time BIGINT NOT NULL,
    completed_at BIGINT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    signal_count BIGINT NOT NULL
);

CREATE TABLE legacy_drift_signals (
    signal_id TEXT PRIMARY KEY,
    detected_at BIGINT NOT NULL,
    cluster_id TEXT NOT NULL,
    dimension TEXT NOT NULL,
    direction TEXT NOT NULL,
    statistic_name TEXT NOT NULL,
    statistic_value DOUBLE PRECISION,
    p_value DOUBLE PRECISION,
    p_value_adjusted DOUBLE PRECISION,
    effect_size_cliffs_delta DOUBLE PRECISION,
    effect_size_cohens_d DOUBLE PRECISION,
    wasserstein_distance DOUBLE PRECISION,
    psi DOUBLE PRECISION,
    sample_size_current BIGINT,
    sample_size_baseline BIGINT,
    contributing_layers TEXT NOT NULL,
    example_trace_ids TEXT NOT NULL,
    recommended_action TEXT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    run_id TEXT NOT NULL
);
