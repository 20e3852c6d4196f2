-- Keys and sign-ins are looked up before a request's tenant is known. They have no column named tenant_id,
-- so a cluster keeps them whole on its coordinator.
CREATE TABLE api_keys (
    key_id TEXT NOT NULL PRIMARY KEY,
    key_hash TEXT NOT NULL UNIQUE,
    tenant TEXT NOT NULL,
    role TEXT NOT NULL,
    name TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    last_used_at BIGINT,
    revoked_at BIGINT
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant);

-- One without a key was made with the server's login.
CREATE TABLE sign_ins (
    token_hash TEXT NOT NULL PRIMARY KEY,
    key_id TEXT,
    created_at BIGINT NOT NULL
);

CREATE TABLE audit_events (
    tenant_id TEXT NOT NULL,
    event_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (tenant_id, event_id)
);
CREATE INDEX audit_events_by_time ON audit_events (tenant_id, at);
