-- What was put off: notes until the daily digest, news of muted incidents, and a test for the service to send.
ALTER TABLE notice_positions ADD COLUMN digest_at BIGINT;
ALTER TABLE notice_positions ADD COLUMN notes TEXT NOT NULL DEFAULT '[]';
ALTER TABLE notice_positions ADD COLUMN muted TEXT NOT NULL DEFAULT '{}';
ALTER TABLE notice_positions ADD COLUMN test_asked_at BIGINT;
