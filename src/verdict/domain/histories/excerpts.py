"""The start of a tool's output. Outputs are most of a history's size, and their start says how they went."""

from verdict.domain.redaction import Redactor
from verdict.domain.redaction.placeholders import OVERSIZE

EXCERPT_CHARACTERS = 2_000
# Redaction reads far past the cut, so that a secret that straddles it is seen whole.
_READ_CHARACTERS = 16_000


def excerpt(redactor: Redactor, text: str) -> str:
    start = redactor.text(text[:_READ_CHARACTERS])
    if len(text) > _READ_CHARACTERS and len(start) < _READ_CHARACTERS // 2:
        # So much was removed that the end of what was read could come into view.
        start = redactor.text(text)
    return start if len(start) <= EXCERPT_CHARACTERS else start[:EXCERPT_CHARACTERS] + OVERSIZE
