-- What is remembered of other tools' spans: domain/telemetry/nodes.py. There is no conversation text here.
-- A call's spans live as long as its trace. Others have no trace_row, and expire by received_at.
CREATE TABLE source_spans (
    tenant_id TEXT NOT NULL,
    span BIGINT NOT NULL,
    kind TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at BIGINT,
    parent BIGINT,
    head BIGINT,
    failed SMALLINT NOT NULL,
    session_id TEXT,
    user_id_hash TEXT,
    release_tag TEXT,
    agent BIGINT,
    root BIGINT,
    run TEXT,
    producer BIGINT,
    response BIGINT,
    likeness BIGINT,
    question BIGINT,
    input_tokens BIGINT,
    output_tokens BIGINT,
    answered SMALLINT NOT NULL,
    half TEXT,
    stream BIGINT,
    logged TEXT,
    slot BIGINT,
    trace_row BIGINT,
    received_at BIGINT,
    PRIMARY KEY (tenant_id, span),
    FOREIGN KEY (tenant_id, trace_row) REFERENCES traces (tenant_id, id) ON DELETE CASCADE
);
CREATE INDEX source_spans_by_trace ON source_spans (tenant_id, trace_row) WHERE trace_row IS NOT NULL;
CREATE INDEX source_spans_by_parent ON source_spans (tenant_id, parent) WHERE parent IS NOT NULL;
CREATE INDEX source_spans_by_head ON source_spans (tenant_id, head) WHERE head IS NOT NULL;
CREATE INDEX source_spans_by_response ON source_spans (tenant_id, response, started_at) WHERE response IS NOT NULL;
CREATE INDEX source_spans_by_stream ON source_spans (tenant_id, stream, started_at) WHERE stream IS NOT NULL;
CREATE INDEX source_spans_by_slot ON source_spans (tenant_id, slot, producer) WHERE slot IS NOT NULL;
CREATE INDEX source_spans_by_age ON source_spans (tenant_id, received_at) WHERE received_at IS NOT NULL;

-- Redacted text that waits for its span or its agent.
CREATE TABLE source_parcels (
    tenant_id TEXT NOT NULL,
    span BIGINT NOT NULL,
    mark BIGINT NOT NULL,
    received_at BIGINT NOT NULL,
    parcel TEXT NOT NULL,
    PRIMARY KEY (tenant_id, span, mark)
);
CREATE INDEX source_parcels_by_age ON source_parcels (tenant_id, received_at);

-- Where an interrupted reading of a vendor's API stopped.
CREATE TABLE source_bookmarks (
    tenant_id TEXT NOT NULL,
    reading TEXT NOT NULL,
    place TEXT NOT NULL,
    PRIMARY KEY (tenant_id, reading)
) {clustered};
