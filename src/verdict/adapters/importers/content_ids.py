"""IDs for rows that bring none."""

import sqlite3

from verdict.domain.ids import stable_id


class ContentIds:
    """An ID from a row's content and how often it has occurred: identical rows are separate calls,
    and the same file under another name is the same calls."""

    def __init__(self, scope: str = "") -> None:
        self._scope = scope
        # A private database that spills to a temporary file, so memory does not grow with the input.
        self._seen = sqlite3.connect("", check_same_thread=False)
        self._seen.execute("CREATE TABLE seen (content TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID")

    def next_id(self, content: str) -> str:
        return stable_id(self._scope, content, self.occurrence(content))

    def occurrence(self, content: str) -> int:
        """1 the first time that this content is seen, then 2, and so on."""
        counted = "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times"
        return int(self._seen.execute(counted, (stable_id(content),)).fetchone()[0])

    def close(self) -> None:
        self._seen.close()
