"""Sending batches to a collector over HTTP."""

import gzip
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import httpx
import msgspec

from verdict.domain.errors import InputError, VerdictError
from verdict.domain.ingest.spool import (
    BATCH_HEADER,
    INGEST_PATH,
    KEY_OWNER_PATH,
    PRODUCER_HEADER,
    BatchTooLargeError,
    KeyOwner,
    Receipt,
    SpoolBatch,
)
from verdict.domain.retry import RetryableError, is_retryable, retry_after
from verdict.domain.values import is_loopback

_MAX_CAUSE_CHARACTERS = 300


def server_url(url: object, name: str, allow_insecure: bool, allowed_by: str) -> str:
    """Checks a server's address, and spells it in one way. `name` and `allowed_by` are the user's settings."""
    try:
        parts = httpx.URL(url.strip() if isinstance(url, str) else "")
    except httpx.InvalidURL:
        parts = httpx.URL()
    is_web = parts.scheme in ("http", "https") and parts.host and 0 <= (parts.port or 0) < 2**16
    if not is_web or parts.userinfo or parts.query or parts.fragment:
        raise InputError(f"{name} must be like https://HOST:PORT, without a login or a query")
    if parts.scheme == "http" and not (is_loopback(parts.host) or allow_insecure):
        raise InputError(f"http would show the key on the way to {parts.host}. Use https, or {allowed_by}")
    return str(parts).rstrip("/").removesuffix(INGEST_PATH)


class HttpUploader:
    """Uploads batches. It follows no redirect, so the key and the records go only where they were told to."""

    def __init__(self, server: str, key: str | None, timeout: float) -> None:
        self._server = server
        self._url = server + INGEST_PATH
        self._key = key
        self._client = httpx.Client(
            timeout=timeout,
            headers={"Authorization": f"Bearer {key}"} if key else None,
            # With a transport of its own, it uses no proxy.
            transport=httpx.HTTPTransport() if is_loopback(httpx.URL(server).host) else None,
        )

    def send(self, batch: SpoolBatch) -> Receipt:
        headers = {
            "Content-Type": "application/x-ndjson",
            "Content-Encoding": "gzip",
            BATCH_HEADER: batch.batch_id,
            PRODUCER_HEADER: batch.producer_id,
        }
        response = self._request("POST", self._url, content=gzip.compress(batch.body, 1), headers=headers)
        if not response.is_success:
            raise self._refusal(response)
        with suppress(ValueError, RecursionError):
            receipt = msgspec.json.decode(response.content, type=Receipt)
            if receipt.answers(batch):
                return receipt
        raise RetryableError(f"{self._url} answered, but not with this batch's receipt")

    def owner_of(self, key_digest: str) -> KeyOwner:
        response = self._request("GET", f"{self._server}{KEY_OWNER_PATH}/{key_digest}")
        if response.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.METHOD_NOT_ALLOWED):
            return KeyOwner("other")  # it cannot say, so the records stay where they are
        if not response.is_success:
            raise self._refusal(response)
        with suppress(ValueError, RecursionError):
            return msgspec.json.decode(response.content, type=KeyOwner)
        raise RetryableError(f"{self._server} answered, but not as a Verdict server does")

    def close(self) -> None:
        self._client.close()

    def _request(self, method: str, url: str, **parts: Any) -> httpx.Response:
        try:
            return self._client.request(method, url, **parts)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise RetryableError(f"No answer from {self._url}: {cause}") from error

    def _refusal(self, response: httpx.Response) -> VerdictError:
        cause = response.reason_phrase
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            cause = str(response.json()["message"])
        cause = (cause.replace(self._key, "<SECRET>") if self._key else cause)[:_MAX_CAUSE_CHARACTERS]
        message = f"{self._url} answered {response.status_code}: {cause}"
        if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return BatchTooLargeError(message)
        if is_retryable(response.status_code):
            return RetryableError(message, retry_after(response.headers))
        return VerdictError(message)
