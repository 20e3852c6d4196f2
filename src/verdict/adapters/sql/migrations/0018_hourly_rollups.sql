-- The sums of an hour's calls by ten-minute slot and stratum, packed. An hour is counted from 1970.
-- A write to an hour's calls empties `sums` and raises `revision`, and the next reader adds them up again.
-- `pruned_through` is the time of the newest call that was pruned since, and that `sums` still counts.
CREATE TABLE hourly_rollups (
    tenant_id TEXT NOT NULL,
    hour BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    pruned_through BIGINT,
    sums {bytes},
    PRIMARY KEY (tenant_id, hour)
);
INSERT INTO hourly_rollups (tenant_id, hour, revision)
SELECT DISTINCT tenant_id, (started_at - (started_at % 3600000000 + 3600000000) % 3600000000) / 3600000000, 1
FROM traces;

-- Which tags have few enough values to divide the rollups. It holds hashes, and no tag's name or value.
CREATE TABLE rollup_tags (
    tenant_id TEXT NOT NULL PRIMARY KEY,
    census {bytes} NOT NULL
);
