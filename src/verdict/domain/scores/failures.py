"""What a judge provider's exception means. The official SDKs put the HTTP status and the reply's body on it."""

import re

from verdict.domain.errors import VerdictError

_WRONG_SETUP = (401, 402, 403, 404)
_REQUEST_REJECTED = (400, 413, 422)
# Faults of a key, an account or a model's name that providers answer with 400 or 429.
_ABOUT_THE_ACCOUNT = re.compile(
    r"API_KEY_INVALID|API key (not valid|expired)|(incorrect|invalid) API key|insufficient_quota"
    r"|credit balance is too low|billing_(hard_limit|not_active)|specified (workspace )?API usage limits"
    r"|organization has been disabled|location is not supported|FAILED_PRECONDITION"
    r"|model_(not_found|decommissioned)|not a valid model ID",
    re.IGNORECASE,
)
_ABOUT_THE_TEXT = re.compile(
    r"flagged|prompt injection|content[_ ](filter|policy|management)|invalid_prompt"
    r"|context[_ ](length|window|size)|too (long|large)|input token count",
    re.IGNORECASE,
)


class BadReplyError(VerdictError):
    """The server answered 200 with no usable completion. `status_code` is that of an error in the body."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


def http_status(error: BaseException) -> int | None:
    """The HTTP status that a provider's SDK put on an exception, if any."""
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    return next((status for status in statuses if isinstance(status, int)), None)


def names_the_text(error: BaseException) -> bool:
    """Whether the provider says that the judged text is too long, or against its rules."""
    status = http_status(error)
    return status == 413 or (status in (400, 403, 422) and bool(_ABOUT_THE_TEXT.search(_said(error))))


def dooms_every_call(error: BaseException) -> bool:
    """Whether every call would fail: a wrong key, permission or model name, or an account without credit."""
    status = http_status(error)
    is_account = status is not None and bool(_ABOUT_THE_ACCOUNT.search(_said(error)))
    return (status in _WRONG_SETUP or is_account) and not names_the_text(error)


def rejects_this_request(error: BaseException) -> bool:
    """Whether the provider refused this one request, and may well accept others."""
    return names_the_text(error) or (http_status(error) in _REQUEST_REJECTED and not dooms_every_call(error))


def may_be_billed(error: BaseException) -> bool:
    """Whether a failed request may still cost money: it timed out, or failed after a 200."""
    return isinstance(error, BadReplyError) or "timeout" in type(error).__name__.lower()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _said(error: BaseException) -> str:
    return f"{error} {getattr(error, 'body', '')}"
