-- A collector's answer to a batch, committed with the batch. It holds digests and codes, and no text of a record.
CREATE TABLE ingest_receipts (
    tenant_id TEXT NOT NULL,
    batch_id TEXT NOT NULL,
    producer_id TEXT NOT NULL,
    received_at BIGINT NOT NULL,
    receipt TEXT NOT NULL,
    PRIMARY KEY (tenant_id, batch_id)
);
CREATE INDEX ingest_receipts_by_age ON ingest_receipts (tenant_id, received_at);
