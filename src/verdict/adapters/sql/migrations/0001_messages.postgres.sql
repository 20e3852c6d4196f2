CREATE SEQUENCE row_ids;

-- Each distinct message of a tenant, once. With a role, the body is plain text. Without, it is JSON.
CREATE TABLE messages (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    digest TEXT COLLATE "C" NOT NULL,
    role TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE UNIQUE INDEX messages_by_digest ON messages (tenant_id, digest);

CREATE TABLE message_words (
    tenant_id TEXT NOT NULL,
    id BIGINT NOT NULL,
    words TEXT[] COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant_id, id)
);
CREATE INDEX message_words_by_word ON message_words USING gin (words);
