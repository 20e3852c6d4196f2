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
        digest = stable_id(content)
        (times,) = self._seen.execute(
            "INSERT INTO seen VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1 RETURNING times",
            (digest,),
        ).fetchone()
        return stable_id(self._scope, digest, times)

    def close(self) -> None:
        self._seen.close()
