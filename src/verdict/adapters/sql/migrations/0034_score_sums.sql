-- What the scores with targets from `since` up to `until` add up to, packed. A write to any of them deletes the row.
-- `key` is a hash of what was asked, and `form` of the rules that it was added up by.
-- A reader inserts the row before it reads the scores, and fills `sums` only if its `claimed_at` is still there.
CREATE TABLE score_sums (
    tenant_id TEXT NOT NULL,
    until BIGINT NOT NULL,
    since BIGINT NOT NULL,
    key TEXT NOT NULL,
    form TEXT NOT NULL,
    claimed_at BIGINT NOT NULL,
    sums {bytes},
    PRIMARY KEY (tenant_id, until, since, key)
);
CREATE INDEX score_sums_by_key ON score_sums (tenant_id, key, since);
