-- A tenant has a row here once a version has been activated.
CREATE TABLE cluster_registries (
    tenant_id TEXT NOT NULL PRIMARY KEY,
    version_id TEXT NOT NULL,
    generation BIGINT NOT NULL
) {clustered};

-- Only projected_through ever changes: each trace up to that row number has an assignment.
CREATE TABLE cluster_versions (
    tenant_id TEXT NOT NULL,
    version_id TEXT NOT NULL,
    parent_version_id TEXT,
    definition TEXT NOT NULL,
    definition_fingerprint TEXT NOT NULL,
    cutoff BIGINT NOT NULL,
    window_count BIGINT NOT NULL,
    fit_counts TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    projected_through BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, version_id)
);

-- An identity outlives versions, and its name is the one thing about a cluster that people edit.
CREATE TABLE cluster_identities (
    tenant_id TEXT NOT NULL,
    cluster_id TEXT NOT NULL,
    display_name TEXT NOT NULL,
    PRIMARY KEY (tenant_id, cluster_id)
) {clustered};

CREATE TABLE version_clusters (
    tenant_id TEXT NOT NULL,
    version_id TEXT NOT NULL,
    cluster_id TEXT NOT NULL,
    explicit_key TEXT,
    centre {bytes},
    radius DOUBLE PRECISION,
    fitted_count BIGINT NOT NULL,
    PRIMARY KEY (tenant_id, version_id, cluster_id)
);

CREATE TABLE cluster_assignments (
    tenant_id TEXT NOT NULL,
    trace_row BIGINT NOT NULL,
    version_id TEXT NOT NULL,
    cluster_id TEXT,
    reason TEXT,
    distance DOUBLE PRECISION,
    fitted SMALLINT NOT NULL,
    PRIMARY KEY (tenant_id, trace_row, version_id),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
) {clustered};
-- Both are partial so that no look-up of one trace can use them. PostgreSQL takes a new version for empty,
-- and would otherwise walk all of it for each trace.
CREATE INDEX cluster_members ON cluster_assignments (tenant_id, version_id, cluster_id, distance, fitted)
    WHERE cluster_id IS NOT NULL;
CREATE INDEX cluster_leftovers ON cluster_assignments (tenant_id, version_id, reason, fitted)
    WHERE reason IS NOT NULL;

CREATE TABLE cluster_events (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    action TEXT NOT NULL,
    actor TEXT NOT NULL,
    occurred_at BIGINT NOT NULL,
    version_id TEXT,
    cluster_id TEXT,
    generation BIGINT,
    detail TEXT,
    PRIMARY KEY (tenant_id, id)
) {clustered};

-- A cache, which goes with its message. Vectors are 16-bit floats.
CREATE TABLE message_embeddings (
    tenant_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    model_fingerprint TEXT NOT NULL,
    vector {bytes} NOT NULL,
    PRIMARY KEY (tenant_id, digest, model_fingerprint),
    FOREIGN KEY (tenant_id, digest) REFERENCES messages (tenant_id, digest) ON DELETE CASCADE
);
