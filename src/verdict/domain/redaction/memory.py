"""A bounded memory of texts that were already scanned."""

GENERATION_CHARACTERS = 8_000_000
_ENTRY_OVERHEAD = 200


class Memory:
    """Maps a text, and its redacted form, to that form.

    Two generations stand in for least-recently-used order: when the newer is full, the older is dropped.
    Every step is one atomic dict operation, so threads need no lock and a fork cannot inherit a held one.
    A race costs a second scan at worst.
    """

    def __init__(self, characters: int = GENERATION_CHARACTERS) -> None:
        self._capacity = self._room = characters
        self._newer: dict[str, str] = {}
        self._older: dict[str, str] = {}

    def recall(self, text: str) -> str | None:
        redacted = self._newer.get(text)
        if redacted is None and (redacted := self._older.get(text)) is not None:
            self.keep(text, redacted)
        return redacted

    def keep(self, text: str, redacted: str) -> None:
        size = _ENTRY_OVERHEAD + len(text) + (0 if redacted is text else len(redacted))
        if size > self._capacity:
            return
        if size > self._room:
            self._older, self._newer, self._room = self._newer, {}, self._capacity
        self._room -= size
        self._newer[text] = self._newer[redacted] = redacted
