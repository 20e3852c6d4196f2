"""Where notices go. A URL is a secret, so no message here quotes one."""

import asyncio
import html
import os
from collections.abc import Callable
from typing import Any

import httpx

from verdict.domain.drift.notices import DeliveryError, Notice
from verdict.domain.jobs import Schedule
from verdict.domain.ports.jobs import Channel
from verdict.domain.values import is_loopback

_TIMEOUT_SECONDS = 10
_WORTH_RETRYING = (408, 429)


class LogChannel:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write = write

    async def send(self, notice: Notice) -> None:
        self._write(notice.text)


class WebhookChannel:
    def __init__(self, variable: str) -> None:
        self._variable = variable

    def body(self, notice: Notice) -> dict[str, Any]:
        heading = {
            "id": notice.notice_id,
            "kind": notice.kind,
            "tenant_id": notice.tenant_id,
            "text": notice.text,
        }
        return {"source": "verdict", "notification": heading | notice.details}

    async def send(self, notice: Notice) -> None:
        headers = {"Idempotency-Key": notice.notice_id}
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                httpx.AsyncClient(timeout=None) as client,
                client.stream("POST", self._url(), json=self.body(notice), headers=headers) as response,
            ):
                status = response.status_code
        except (httpx.HTTPError, TimeoutError) as error:
            raise DeliveryError(
                f"the address in {self._variable} did not answer ({type(error).__name__})"
            ) from None
        if not response.is_success:
            rejected = response.is_client_error and status not in _WORTH_RETRYING
            raise DeliveryError(f"the address in {self._variable} answered {status}", rejected=rejected)

    def _url(self) -> httpx.URL:
        if not (written := os.environ.get(self._variable, "").strip()):
            raise DeliveryError(f"{self._variable} is not set")
        try:
            url = httpx.URL(written)
        except httpx.InvalidURL:
            raise DeliveryError(f"{self._variable} does not hold a URL") from None
        if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.host)):
            raise DeliveryError(f"{self._variable} must hold an https URL")
        return url


class SlackChannel(WebhookChannel):
    def body(self, notice: Notice) -> dict[str, Any]:
        # A tag's value must not become a link or a mention.
        return {"text": html.escape(notice.text, quote=False), "mrkdwn": False, "unfurl_links": False}


def channels_of(schedule: Schedule, log: Callable[[str], None]) -> dict[str, Channel]:
    """A variable that the schedule names is expected to be set. The usual one is used only if it is."""
    channels: dict[str, Channel] = {"log": LogChannel(log)}
    for name, kind, named, usual in (
        ("webhook", WebhookChannel, schedule.webhook_variable, "VERDICT_WEBHOOK_URL"),
        ("slack", SlackChannel, schedule.slack_variable, "VERDICT_SLACK_WEBHOOK_URL"),
    ):
        if named or os.environ.get(usual):
            channels[name] = kind(named or usual)
    return channels
