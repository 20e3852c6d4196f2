CREATE TABLE row_ids (last INTEGER NOT NULL);
INSERT INTO row_ids VALUES (0);

-- Each distinct message of a tenant, once. With a role, the body is plain text. Without, it is JSON.
-- A long body is a blob: see bodies.py.
CREATE TABLE messages (
    tenant_id TEXT NOT NULL,
    id INTEGER PRIMARY KEY,
    digest TEXT NOT NULL,
    role TEXT,
    body TEXT NOT NULL
);
CREATE UNIQUE INDEX messages_by_digest ON messages (tenant_id, digest);

-- Holds neither text nor positions, which keeps it small. Phrases are confirmed against the message.
CREATE VIRTUAL TABLE message_words USING fts5(words, content='', detail=none, columnsize=0, tokenize=ascii);
-- Merging 16 segments at a time, in place of 4, takes a third off the cost of indexing.
INSERT INTO message_words (message_words, rank) VALUES ('automerge', 16), ('crisismerge', 32);
