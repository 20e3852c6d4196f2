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

-- `target` names the kind of ID. A flag is the number 0 or 1. `stated_at` is when its value was last given.
-- `target_at` is when the target began, and is null until it is stored. `trace_row` is its first call.
-- A verdict has the row of what was judged in `judged_row`, and a label in `labelled_row`. Both answer a question of
-- `evaluator`. One that is `undecided` (unclear or error) has no value, and is in no series.
CREATE TABLE scores (
    tenant_id TEXT NOT NULL,
    target_id TEXT NOT NULL,
    target TEXT NOT NULL,
    name TEXT NOT NULL,
    source TEXT NOT NULL,
    evaluator TEXT NOT NULL DEFAULT '',
    series TEXT,
    number DOUBLE PRECISION,
    category TEXT,
    undecided TEXT,
    created_at BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    stated_at BIGINT NOT NULL,
    target_at BIGINT,
    trace_row BIGINT,
    judged_row BIGINT,
    labelled_row BIGINT,
    top_up SMALLINT NOT NULL DEFAULT 0,
    import_id TEXT,
    comment TEXT,
    PRIMARY KEY (tenant_id, target_id, target, name, source, evaluator)
) {clustered};

-- The fingerprint that is spelt out is that of imported scores. Earlier labels name no evaluator.
INSERT INTO scores (
    tenant_id, target_id, target, name, source, evaluator, series, number, undecided, created_at, received_at,
    stated_at, target_at, trace_row, judged_row, labelled_row, top_up, comment
)
SELECT a.tenant_id, t.trace_id, 'trace_id', a.dimension, a.source, a.evaluator,
    CASE WHEN a.verdict IN ('pass', 'fail') AND a.rater <> '@' THEN a.dimension || a.rater END,
    CASE a.verdict WHEN 'pass' THEN 1 WHEN 'fail' THEN 0 END,
    CASE WHEN a.verdict NOT IN ('pass', 'fail') THEN a.verdict END,
    a.given_at, a.given_at, a.given_at, t.started_at, t.id, a.judged_row, a.labelled_row, a.top_up, a.note
FROM (
    SELECT v.tenant_id, v.dimension, v.verdict, v.top_up, v.evaluator_fingerprint AS evaluator,
        CASE WHEN v.is_imported THEN 'imported' ELSE 'judge:' || substr(v.evaluator_fingerprint, 1, 12) END AS source,
        CASE WHEN v.is_imported THEN '' ELSE '@' || substr(v.evaluator_fingerprint, 1, 12) END AS rater,
        v.trace_row AS judged_row, CAST(NULL AS BIGINT) AS labelled_row, CAST(NULL AS TEXT) AS note, (
            SELECT COALESCE(MAX(CASE WHEN j.status = 'completed' THEN j.created_at END), MAX(j.created_at), 0)
            FROM judgments j WHERE j.tenant_id = v.tenant_id AND j.trace_row = v.trace_row
                AND j.evaluator_fingerprint = v.evaluator_fingerprint
        ) AS given_at
    FROM (
        SELECT *, evaluator_fingerprint = 'aa943669c415b866ca83c3ad469df6bd1a3fee06802f13188a4d6bbba655bccd' AS is_imported
        FROM verdicts
    ) v
    UNION ALL
    SELECT tenant_id, dimension, verdict, 0, '', 'label:' || labelled_by, '@label', NULL, trace_row, NULLIF(note, ''),
        labelled_at
    FROM labels
) a JOIN traces t ON t.tenant_id = a.tenant_id AND t.id = COALESCE(a.judged_row, a.labelled_row);
DROP TABLE verdicts;
DROP TABLE labels;
INSERT INTO score_series (tenant_id, key, name, kind, lower_is_better, created_at)
SELECT tenant_id, series, MIN(name), 'flag', 0, MIN(created_at) FROM scores WHERE series IS NOT NULL GROUP BY 1, 2;

CREATE INDEX scores_judged ON scores (tenant_id, judged_row, evaluator, name, number, undecided, top_up)
    WHERE judged_row IS NOT NULL;
CREATE INDEX scores_labelled ON scores (tenant_id, labelled_row) WHERE labelled_row IS NOT NULL;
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
