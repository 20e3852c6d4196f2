CREATE TABLE service_states (
    tenant_id TEXT NOT NULL PRIMARY KEY,
    state TEXT NOT NULL
);

CREATE TABLE notice_positions (
    tenant_id TEXT NOT NULL PRIMARY KEY,
    event_position BIGINT NOT NULL,
    finding_position BIGINT NOT NULL
);

-- The outbox: one row for each notice and destination.
CREATE TABLE deliveries (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    destination TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    retry_at BIGINT NOT NULL DEFAULT 0,
    leased_until BIGINT NOT NULL DEFAULT 0,
    delivered_at BIGINT,
    last_error TEXT,
    notice TEXT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX deliveries_waiting ON deliveries (tenant_id, destination, id) WHERE delivered_at IS NULL;
