"""Sending batches to a collector over HTTP."""

import gzip
from contextlib import suppress
from http import HTTPStatus

import httpx
import msgspec

from verdict.domain.errors import VerdictError
from verdict.domain.ingest.spool import (
    BATCH_HEADER,
    INGEST_PATH,
    PRODUCER_HEADER,
    BatchTooLargeError,
    Receipt,
    SpoolBatch,
)
from verdict.domain.retry import RetryableError, is_retryable, retry_after

_MAX_CAUSE_CHARACTERS = 300


class HttpUploader:
    """Uploads batches. It follows no redirect, so the key and the records go only where they were told to."""

    def __init__(self, url: str, key: str, timeout: float, *, use_proxies: bool) -> None:
        self._url = url.rstrip("/").removesuffix(INGEST_PATH) + INGEST_PATH
        self._key = key
        self._client = httpx.Client(timeout=timeout, transport=None if use_proxies else httpx.HTTPTransport())

    def send(self, batch: SpoolBatch) -> Receipt:
        headers = {
            "Authorization": f"Bearer {self._key}",
            "Content-Type": "application/x-ndjson",
            "Content-Encoding": "gzip",
            BATCH_HEADER: batch.batch_id,
            PRODUCER_HEADER: batch.producer_id,
        }
        try:
            response = self._client.post(self._url, content=gzip.compress(batch.body, 1), headers=headers)
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise RetryableError(f"No answer from {self._url}: {cause}") from error
        if not response.is_success:
            raise self._refusal(response)
        with suppress(ValueError, RecursionError):
            receipt = msgspec.json.decode(response.content, type=Receipt)
            if receipt.answers(batch):
                return receipt
        raise RetryableError(f"{self._url} answered, but not with this batch's receipt")

    def close(self) -> None:
        self._client.close()

    def _refusal(self, response: httpx.Response) -> VerdictError:
        cause = response.reason_phrase
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            cause = str(response.json()["message"])
        cause = cause.replace(self._key, "<SECRET>")[:_MAX_CAUSE_CHARACTERS]
        message = f"{self._url} answered {response.status_code}: {cause}"
        if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return BatchTooLargeError(message)
        if is_retryable(response.status_code):
            return RetryableError(message, retry_after(response.headers))
        return VerdictError(message)
