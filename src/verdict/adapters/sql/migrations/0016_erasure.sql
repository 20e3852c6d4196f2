-- Whose a span or a turn is, so that deleting a person's data finds those that made no call.
ALTER TABLE spans ADD COLUMN request_id TEXT;
ALTER TABLE spans ADD COLUMN session_id TEXT;
ALTER TABLE spans ADD COLUMN user_id_hash TEXT;
CREATE INDEX spans_by_request ON spans (tenant_id, request_id) WHERE request_id IS NOT NULL;
ALTER TABLE agent_turns ADD COLUMN user_id_hash TEXT;

-- The source's own trace, which ties waiting text to the calls beside it.
ALTER TABLE source_spans ADD COLUMN request BIGINT;
ALTER TABLE source_parcels ADD COLUMN request BIGINT;
CREATE INDEX source_spans_by_request ON source_spans (tenant_id, request) WHERE request IS NOT NULL;
-- Of text that waits already, only the spans with the same parent are known to be beside it.
UPDATE source_spans SET request = parent WHERE (tenant_id, parent) IN (
    SELECT s.tenant_id, s.parent FROM source_parcels p JOIN source_spans s USING (tenant_id, span)
);

-- The fitted traces that lost their assignment by being changed. Deleted ones are not among them.
ALTER TABLE cluster_versions ADD COLUMN changed_count BIGINT NOT NULL DEFAULT 0;
