ALTER TABLE traces ADD COLUMN prompt_version TEXT;
ALTER TABLE traces ADD COLUMN prompt_template BIGINT;
UPDATE traces SET prompt_version = substr(json_extract(tags, '$.prompt_version'), 1, 256)
WHERE json_extract(tags, '$.prompt_version') <> '';
CREATE INDEX traces_by_step ON traces (tenant_id, COALESCE(service_name, ''), COALESCE(step, ''), started_at, trace_id)
WHERE system_prompt_fingerprint IS NOT NULL;
CREATE INDEX traces_by_template ON traces (tenant_id, prompt_template) WHERE prompt_template IS NOT NULL;
-- Sums that count pruned calls cannot be added up again.
UPDATE hourly_rollups SET sums = NULL, revision = revision + 1 WHERE pruned_through IS NULL;

-- In these three, '' is an unknown service or step.
-- The steps whose calls from `since` on have changed since their prompt versions were found.
CREATE TABLE prompt_backlog (
    tenant_id TEXT NOT NULL,
    service_name TEXT NOT NULL,
    step TEXT NOT NULL,
    since BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, service_name, step)
);
INSERT INTO prompt_backlog
SELECT tenant_id, COALESCE(service_name, ''), COALESCE(step, ''), MIN(started_at) FROM traces
WHERE system_prompt_fingerprint IS NOT NULL GROUP BY 1, 2, 3;

-- A step's calls are read in blocks, in order of time. A late call makes its block and the later ones be read again.
-- `position` counts the calls up to the block's end, and `waiting` lists the rows that had no template by then.
CREATE TABLE prompt_blocks (
    tenant_id TEXT NOT NULL,
    service_name TEXT NOT NULL,
    step TEXT NOT NULL,
    position BIGINT NOT NULL,
    last_started_at BIGINT NOT NULL,
    last_trace_id TEXT NOT NULL,
    waiting TEXT NOT NULL,
    PRIMARY KEY (tenant_id, service_name, step, position)
);

-- `block` is the position at which the block that found the template begins.
CREATE TABLE prompt_templates (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    service_name TEXT NOT NULL,
    step TEXT NOT NULL,
    block BIGINT NOT NULL,
    number BIGINT NOT NULL,
    template TEXT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX prompt_templates_by_step ON prompt_templates (tenant_id, service_name, step);
