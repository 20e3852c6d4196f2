-- What each evaluator asks. Earlier evaluators have no rubric here, but the time of their first judgment.
CREATE TABLE evaluator_rubrics (
    tenant_id TEXT NOT NULL,
    evaluator_fingerprint TEXT NOT NULL,
    rubric TEXT,
    first_judged_at BIGINT,
    PRIMARY KEY (tenant_id, evaluator_fingerprint)
);
INSERT INTO evaluator_rubrics (tenant_id, evaluator_fingerprint, first_judged_at)
SELECT tenant_id, evaluator_fingerprint, MIN(created_at) FROM judgments
WHERE evaluator_fingerprint <> '' GROUP BY tenant_id, evaluator_fingerprint;

-- Faults of the account were counted as rejections of the trace. Only the latest stays, so the trace is due again.
DELETE FROM judgments
WHERE status = 'error' AND (
    error LIKE '%API_KEY_INVALID%' OR error LIKE '%FAILED_PRECONDITION%' OR LOWER(error) LIKE '%api key%'
    OR LOWER(error) LIKE '%credit balance%' OR LOWER(error) LIKE '%billing%' OR error LIKE '%API usage limits%'
    OR error LIKE '%organization has been disabled%' OR error LIKE '%location is not supported%'
    OR error LIKE '%model_not_found%' OR error LIKE '%decommissioned%' OR error LIKE '%not a valid model ID%'
) AND EXISTS (
    SELECT 1 FROM judgments later
    WHERE later.tenant_id = judgments.tenant_id AND later.trace_row = judgments.trace_row
        AND later.evaluator_fingerprint = judgments.evaluator_fingerprint AND later.created_at > judgments.created_at
);

-- The default token limit had no room for thinking. What it cut off becomes an error, which the next run tries again.
UPDATE judgments SET status = 'error', dimensions = '[]', error = 'The reply was cut off at 1,024 tokens'
WHERE status = 'completed' AND evaluator_config LIKE '%"max_tokens":1024,%'
    AND dimensions LIKE '%reply was cut off at its token limit%'
    AND dimensions NOT LIKE '%"verdict":"pass"%' AND dimensions NOT LIKE '%"verdict":"fail"%';
UPDATE verdicts SET verdict = 'error'
WHERE verdict = 'unclear' AND NOT EXISTS (
    SELECT 1 FROM judgments j
    WHERE j.tenant_id = verdicts.tenant_id AND j.trace_row = verdicts.trace_row
        AND j.evaluator_fingerprint = verdicts.evaluator_fingerprint AND j.status = 'completed'
);
-- A scheduled judge with the default limit gets the new default, and stays the same evaluator.
UPDATE service_states SET state = REPLACE(state, '"max_tokens":1024,', '"max_tokens":null,');
