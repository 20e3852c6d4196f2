-- Made and emptied together with `sums`, but never kept after pruning. `usage` has the hour's totals for each
-- stratum, and `calls` the numbers that a comparison reads of each call. Both are packed.
ALTER TABLE hourly_rollups ADD COLUMN usage {bytes};
ALTER TABLE hourly_rollups ADD COLUMN calls {bytes};
UPDATE hourly_rollups SET sums = NULL, revision = revision + 1 WHERE pruned_through IS NULL;
