-- What an evaluator reads at once, and the settings of its latest run.
ALTER TABLE evaluators ADD COLUMN unit TEXT NOT NULL DEFAULT 'call';
ALTER TABLE judge_runs ADD COLUMN unit TEXT NOT NULL DEFAULT 'call';
ALTER TABLE evaluator_rubrics ADD COLUMN config TEXT;
ALTER TABLE evaluator_rubrics ADD COLUMN kept_at BIGINT;

-- `trace_row` may now be the `id` of an agent run, so these three tables lose their foreign key.
-- `unit_id` is the session or run that was judged whole, and `revision` how far it had come.
CREATE TABLE unit_judgments (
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
    import_id TEXT,
    unit_id TEXT,
    revision BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, judgment_id)
);
INSERT INTO unit_judgments SELECT j.*, NULL, 0 FROM judgments j;
DROP TABLE judgments;
ALTER TABLE unit_judgments RENAME TO judgments;
CREATE INDEX judgments_by_trace ON judgments (tenant_id, trace_row, evaluator_fingerprint);
CREATE INDEX judgments_by_import ON judgments (tenant_id, import_id) WHERE import_id IS NOT NULL;
CREATE INDEX judgments_by_unit ON judgments (tenant_id, unit_id) WHERE unit_id IS NOT NULL;

CREATE TABLE unit_claims (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    run_id TEXT NOT NULL,
    trace_id TEXT,
    unit_id TEXT,
    revision BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, trace_row, evaluator_fingerprint)
) {clustered};
INSERT INTO unit_claims SELECT c.*, NULL, NULL, 0 FROM judge_claims c;
DROP TABLE judge_claims;
ALTER TABLE unit_claims RENAME TO judge_claims;

CREATE TABLE unit_draws (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, trace_row)
) {clustered};
INSERT INTO unit_draws SELECT * FROM label_draws;
DROP TABLE label_draws;
ALTER TABLE unit_draws RENAME TO label_draws;

-- The calls that a scorer has been given. `failed_in` is the version of its code, if that failed on the call.
CREATE TABLE scorer_calls (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    scorer TEXT NOT NULL,
    failed_in TEXT,
    PRIMARY KEY (tenant_id, trace_row, scorer),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
) {clustered};
