"""Finds what must go in one text and replaces it."""

import re

from verdict.domain.redaction.names import Names
from verdict.domain.redaction.placeholders import Kind, Placeholders
from verdict.domain.redaction.policy import RedactionRules

_SHAPES = {
    Kind.PROVIDER_KEY: r"\bsk-[\w-]{20,}",
    Kind.GITHUB_TOKEN: r"\bgh[pousr]_\w{20,}",
    Kind.EMAIL: r"\b[\w.+-]{1,64}@[\w.-]{1,200}\.[a-z]{2,}",
}


class Scanner:
    def __init__(self, rules: RedactionRules, names: Names, placeholders: Placeholders) -> None:
        self._placeholders = placeholders
        self._pattern = re.compile("|".join(f"(?P<{kind}>{shape})" for kind, shape in _SHAPES.items()))

    def redact(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._placeholders.write(str(match.lastgroup), match[0]), text)
