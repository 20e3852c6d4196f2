"""What a provider's exception means. The official SDKs all put the HTTP status on it."""

RETRIED_STATUSES = (408, 429, 500, 502, 503, 504, 529)

_WRONG_SETUP = (401, 403, 404)
_REQUEST_REJECTED = (400, 413, 422)


def http_status(error: BaseException) -> int | None:
    statuses = (getattr(error, name, None) for name in ("status_code", "code"))
    return next((status for status in statuses if isinstance(status, int)), None)


def dooms_every_call(error: BaseException) -> bool:
    """A wrong key, permission or model name."""
    return http_status(error) in _WRONG_SETUP


def rejects_this_request(error: BaseException) -> bool:
    return http_status(error) in _REQUEST_REJECTED


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"
