"""Failures whose message is written for the user. Anything else is a bug and is masked at the edge."""

MASKED = "Something went wrong inside Verdict. The server's log has the cause"


class VerdictError(Exception):
    """A failure whose message can be shown to the user."""


class InputError(VerdictError, ValueError):
    """The caller's file, flag or value is wrong."""


class MissingExtraError(InputError, ImportError):
    """A feature needs an optional dependency that is not installed."""

    def __init__(self, need: str, extra: str) -> None:
        super().__init__(f"{need} needs the {extra} extra: pip install 'verdict-llm[{extra}]'")
        self.need, self.extra = need, extra

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.need, self.extra)


class StoreRefusedError(InputError):
    """The store is not one that this release may open. It was left untouched."""


class StoreUnavailableError(VerdictError):
    """The store is busy, full, read-only or unreachable. Nothing was committed; a retry may succeed."""
