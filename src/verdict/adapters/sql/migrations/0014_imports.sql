-- An import, in each tenant that it wrote to. No file name is kept, since it could name a person.
CREATE TABLE imports (
    tenant_id TEXT NOT NULL,
    import_id TEXT NOT NULL,
    source TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    undone_at BIGINT,
    PRIMARY KEY (tenant_id, import_id)
) {clustered};

-- The history threads that an import read, which must be read again once it is undone.
CREATE TABLE import_threads (
    tenant_id TEXT NOT NULL,
    import_id TEXT NOT NULL,
    thread BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, import_id, thread)
) {clustered};

-- import_id is the import that added the row. Updating the row never changes it.
ALTER TABLE traces ADD COLUMN import_id TEXT;
ALTER TABLE judgments ADD COLUMN import_id TEXT;
ALTER TABLE spans ADD COLUMN import_id TEXT;
ALTER TABLE agent_runs ADD COLUMN import_id TEXT;
ALTER TABLE agent_turns ADD COLUMN import_id TEXT;
ALTER TABLE source_spans ADD COLUMN import_id TEXT;
ALTER TABLE source_parcels ADD COLUMN import_id TEXT;
CREATE INDEX traces_by_import ON traces (tenant_id, import_id, started_at) WHERE import_id IS NOT NULL;
CREATE INDEX judgments_by_import ON judgments (tenant_id, import_id) WHERE import_id IS NOT NULL;
CREATE INDEX spans_by_import ON spans (tenant_id, import_id) WHERE import_id IS NOT NULL;
CREATE INDEX agent_runs_by_import ON agent_runs (tenant_id, import_id) WHERE import_id IS NOT NULL;
CREATE INDEX agent_turns_by_import ON agent_turns (tenant_id, import_id) WHERE import_id IS NOT NULL;

-- A hash of the table row that a call came from, which is the same however the row is read.
ALTER TABLE traces ADD COLUMN row_key BIGINT;
CREATE INDEX traces_by_row_key ON traces (tenant_id, row_key) WHERE row_key IS NOT NULL;

ALTER TABLE traces ADD COLUMN cost_source TEXT;
ALTER TABLE daily_totals ADD COLUMN cost_estimated_calls BIGINT NOT NULL DEFAULT 0;

ALTER TABLE agent_runs ADD COLUMN attempts TEXT NOT NULL DEFAULT '[]';
