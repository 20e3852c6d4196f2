-- The words of the latest messages, until there are enough of them to be worth a segment of message_words.
CREATE TABLE message_words_waiting (id INTEGER PRIMARY KEY, words TEXT NOT NULL);
