-- The server that runs a job renews its lease. A running job whose lease has run out has lost its server.
CREATE TABLE jobs (
    tenant_id TEXT NOT NULL,
    job_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    title TEXT NOT NULL,
    status TEXT NOT NULL,
    progress TEXT NOT NULL,
    result TEXT,
    error TEXT,
    started_at BIGINT NOT NULL,
    finished_at BIGINT,
    renewed_at BIGINT NOT NULL,
    cancel_requested BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, job_id)
);

-- Previews that wait for approval. Approving one deletes its row.
CREATE TABLE previews (
    tenant_id TEXT NOT NULL,
    preview_id TEXT NOT NULL,
    kind TEXT NOT NULL,
    request_digest TEXT NOT NULL,
    limits TEXT NOT NULL,
    size BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, preview_id)
);
