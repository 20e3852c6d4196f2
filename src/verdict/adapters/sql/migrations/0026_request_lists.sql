-- So that a list of requests or sessions passes no call that belongs to none, and a user's passes only theirs.
CREATE INDEX traces_in_requests ON traces (tenant_id, started_at, id) WHERE request_id IS NOT NULL;
CREATE INDEX traces_in_sessions ON traces (tenant_id, started_at, id) WHERE session_id IS NOT NULL;
CREATE INDEX traces_by_user ON traces (tenant_id, user_id_hash, started_at) WHERE user_id_hash IS NOT NULL;
CREATE INDEX spans_by_user ON spans (tenant_id, user_id_hash, started_at) WHERE user_id_hash IS NOT NULL;
