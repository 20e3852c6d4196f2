ALTER TABLE spans ADD COLUMN parent_span_id TEXT;
ALTER TABLE spans ADD COLUMN kind TEXT NOT NULL DEFAULT 'step';
ALTER TABLE spans ADD COLUMN input_redacted TEXT;
ALTER TABLE spans ADD COLUMN output_redacted TEXT;
ALTER TABLE spans ADD COLUMN documents TEXT NOT NULL DEFAULT '[]';
DROP INDEX spans_by_request;
CREATE INDEX spans_by_request ON spans (tenant_id, request_id, started_at) WHERE request_id IS NOT NULL;
CREATE INDEX spans_by_session ON spans (tenant_id, session_id, started_at) WHERE session_id IS NOT NULL;
-- A span knew only its parent's name. Of its request's spans with that name, it is the last to begin around it.
UPDATE spans SET parent_span_id = (
    SELECT p.span_id FROM spans p
    WHERE p.tenant_id = spans.tenant_id AND p.request_id = spans.request_id AND p.name = spans.parent_name
        AND p.span_id <> spans.span_id AND p.started_at <= spans.started_at AND p.ended_at >= spans.ended_at
    ORDER BY p.started_at DESC LIMIT 1
) WHERE parent_name IS NOT NULL;

ALTER TABLE traces ADD COLUMN step TEXT;
UPDATE traces SET step = (
    SELECT s.name FROM spans s WHERE s.tenant_id = traces.tenant_id AND s.span_id = traces.parent_span_id
) WHERE parent_span_id IS NOT NULL;
-- Sums that count pruned calls cannot be added up again.
UPDATE hourly_rollups SET sums = NULL, revision = revision + 1 WHERE pruned_through IS NULL;

-- A call that no span holds belongs to its agent, and to its turn or else its run.
UPDATE traces SET request_id = e.turn_id FROM agent_events e
WHERE e.tenant_id = traces.tenant_id AND e.trace_id = traces.trace_id AND traces.request_id IS NULL;
UPDATE traces SET request_id = COALESCE(request_id, agent_run_id), step = COALESCE(step, (
    SELECT r.agent_name FROM agent_runs r WHERE r.tenant_id = traces.tenant_id AND r.run_id = traces.agent_run_id
)) WHERE agent_run_id IS NOT NULL;

ALTER TABLE source_spans ADD COLUMN name TEXT;
ALTER TABLE source_spans ADD COLUMN holder BIGINT;
ALTER TABLE source_spans ADD COLUMN step TEXT;
ALTER TABLE source_spans ADD COLUMN tags TEXT;
