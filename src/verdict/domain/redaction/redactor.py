"""The redactor that everything stored passes through."""

from functools import lru_cache
from typing import Any, TypeGuard

from verdict.domain.errors import InputError
from verdict.domain.redaction.memory import Memory
from verdict.domain.redaction.names import Holds, Names
from verdict.domain.redaction.placeholders import OVERSIZE, Kind, Placeholders
from verdict.domain.redaction.policy import RedactionPolicy, RedactionRules
from verdict.domain.redaction.scanner import Scanner
from verdict.domain.redaction.structure import MAX_TEXT_CHARACTERS, Walk
from verdict.domain.text import clean_text

_DEFAULT_POLICY = RedactionPolicy()


class Redactor:
    """Safe to share between threads and across a fork. Share one: it remembers what it has scanned."""

    def __init__(self, policy: RedactionPolicy = _DEFAULT_POLICY) -> None:
        self._policy = policy
        rules = policy.rules
        self._placeholders = Placeholders(rules.patterns, policy.secret if policy.mode == "hash" else None)
        self._names = Names(rules.fields)
        self._scanner = Scanner(rules, self._names, self._placeholders)
        self._memory = Memory()
        self._contents = Memory()

    def __reduce__(self) -> tuple[object, ...]:
        """Another process gets the policy, and none of the remembered text."""
        return type(self), (self._policy,)

    def text(self, text: str, limit: int | None = MAX_TEXT_CHARACTERS) -> str:
        """The text cleaned and redacted, and only then cut to `limit` characters and marked."""
        redacted = self._memory.recall(text)
        if redacted is None:
            redacted = self._scanner.redact(clean_text(text))
            self._memory.keep(text, redacted)
        if limit is None or len(redacted) <= limit:
            return redacted
        end = max(limit - len(OVERSIZE), 0)
        opening = redacted.rfind("<", max(end - 64, 0), end)
        if opening >= 0 and (placeholder := self._placeholders.pattern.match(redacted, opening)):
            end = end if placeholder.end() <= end else opening
        cut = redacted[:end] + OVERSIZE
        if self._memory.recall(cut) is None:
            self._memory.keep(cut, cut)
        return cut

    def value(self, value: object) -> Any:
        """A redacted copy that shares no container with the original and always encodes as JSON."""
        return Walk(self, self._names, drop_media=False).run(value)

    def event_value(self, value: object) -> Any:
        """Like `value`, for an agent event: a part that is too deep, too many or unreadable says so."""
        return Walk(self, self._names, drop_media=False, say_why=True).run(value)

    def message(self, message: object) -> Any:
        """Like `value`, for one chat message: inline media become a marker."""
        if not _is_plain(message):
            return Walk(self, self._names, drop_media=True).run(message)
        # A conversation resends its history with every call, and most of that is plain messages.
        role, content = message["role"], message["content"]
        if (known := self._contents.recall(content)) is not None and self.text(role) == role:
            return {"role": role, "content": known}
        redacted = Walk(self, self._names, drop_media=True).run(message)
        if redacted.get("role") == role and "content" in redacted:
            self._contents.keep(content, redacted["content"])
        return redacted

    def is_secret_name(self, name: str) -> bool:
        return self._names.holds(name) not in (Holds.NOTHING, Holds.MAYBE, Holds.MAYBE_PASSWORD)

    def secret(self, text: str) -> str:
        """The placeholder for the whole of a credential's value."""
        if self._placeholders.pattern.fullmatch(text) or Kind.SECRET in self._scanner.disabled:
            return self.text(text)
        return self._placeholders.write(Kind.SECRET, clean_text(text))


def _is_plain(message: object) -> TypeGuard[dict[str, str]]:
    if type(message) is not dict or len(message) != 2:
        return False
    return type(message.get("role")) is type(message.get("content")) is str


@lru_cache(maxsize=4)
def _shared(mode: str, secret: str | None, rules: RedactionRules | None) -> Redactor:
    return Redactor(RedactionPolicy(mode, secret, rules or RedactionRules()))


def redact(
    text: str, mode: str = "redact", secret: str | None = None, *, rules: RedactionRules | None = None
) -> str:
    """Replace the secrets and personal data in a text with placeholders such as `<EMAIL>`."""
    if not isinstance(text, str):
        raise InputError(f"redact takes a string, not {type(text).__name__}; redact_value takes other values")
    return _shared(mode, secret, rules).text(text, limit=None)


def redact_value(
    value: object, mode: str = "redact", secret: str | None = None, *, rules: RedactionRules | None = None
) -> Any:
    """`redact` for any JSON-compatible value. Values under credential names go whatever they look like."""
    return _shared(mode, secret, rules).value(value)
