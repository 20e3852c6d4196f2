-- It listed the rows of a policy's baseline, and nothing reads it.
ALTER TABLE monitor_policies DROP COLUMN members;
