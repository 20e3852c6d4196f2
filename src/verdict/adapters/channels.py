"""Where notices go: the log, a webhook and Slack. A destination's URL is a secret, so no message quotes one."""

import asyncio
import html
import os
import re
import ssl
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from verdict.domain.drift.notices import DeliveryError, Notice
from verdict.domain.errors import InputError
from verdict.domain.jobs import Schedule
from verdict.domain.ports.jobs import Channel
from verdict.domain.retry import retry_after
from verdict.domain.values import is_loopback

_TIMEOUT_SECONDS = 10
_WORTH_RETRYING = (408, 429)
_PUBLIC_URL = "VERDICT_PUBLIC_URL"
# By kind of notice: its page of the dashboard, and what the link says.
_PAGES = {
    "drift": ("monitor/incident", "Open the incident"),
    "digest": ("monitor", "Open the monitor"),
    "finding": ("explore/runs", "Open the agent runs"),
    "test": ("settings/notices", "Open Verdict"),
}
_TITLES = {
    "opened": "Alert",
    "worsened": "Alert, now much worse",
    "resolved": "Resolved",
    "digest": "Daily digest",
    "finding": "Errors in agent runs",
    "test": "Test",
}
# Slack refuses a block with more than 3,000 characters, and asks for at most 4,000 in a message's `text`.
_SLACK_BLOCK = 3000
_LONGEST_PUBLIC_URL = 500
# Such as channel_is_archived. Any other reply might repeat the URL.
_SLACK_ERROR = re.compile(rb"[a-z]{1,20}(_[a-z]{1,20}){1,7}")


def public_url() -> str:
    """The address that people reach this Verdict at, without `/dashboard`. Empty if none is set."""
    if not (written := os.environ.get(_PUBLIC_URL, "").strip()):
        return ""
    url = _parsed(written)
    if not url or url.scheme not in ("http", "https") or url.userinfo or re.search(r"[?#\s]", written):
        raise InputError(
            f"{_PUBLIC_URL} must be an address such as https://verdict.example.com, with no login or query"
        )
    address = f"{url.scheme}://{url.netloc.decode()}{quote(url.path)}".rstrip("/").removesuffix("/dashboard")
    if len(address) > _LONGEST_PUBLIC_URL:
        raise InputError(f"{_PUBLIC_URL} must be at most {_LONGEST_PUBLIC_URL} characters")
    return address


class LogChannel:
    """Writes notices to the service's log."""

    def __init__(self, write: Callable[[str], None], public_url: str) -> None:
        self._write = write
        self._public_url = public_url

    async def send(self, notice: Notice) -> None:
        self._write(_one_line(notice, self._public_url))


class WebhookChannel:
    """Posts JSON to the URL in an environment variable."""

    def __init__(self, variable: str, public_url: str) -> None:
        self._variable = variable
        self._public_url = public_url

    def body(self, notice: Notice) -> dict[str, Any]:
        heading = {
            "id": notice.notice_id,
            "kind": notice.kind,
            "tenant_id": notice.tenant_id,
            "text": _one_line(notice, self._public_url),
            "url": _link(notice, self._public_url),
        }
        return {"source": "verdict", "notification": heading | notice.details}

    async def reason(self, response: httpx.Response) -> str:
        """What to say of a refusal, beside its status."""
        return ", a redirect, which is not followed" if response.is_redirect else ""

    async def send(self, notice: Notice) -> None:
        url, headers = self._url(), {"Idempotency-Key": notice.notice_id}
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                httpx.AsyncClient(timeout=None) as client,
                client.stream("POST", url, json=self.body(notice), headers=headers) as response,
            ):
                if response.is_success:
                    return
                reason = await self.reason(response)
        except (httpx.HTTPError, OSError, UnicodeError) as error:
            raise DeliveryError(f"the address in {self._variable} {_failure(error)}") from None
        raise DeliveryError(
            f"the address in {self._variable} answered {response.status_code}{reason}",
            rejected=response.is_client_error and response.status_code not in _WORTH_RETRYING,
            wait_seconds=retry_after(response.headers),
        )

    def _url(self) -> httpx.URL:
        if not (written := os.environ.get(self._variable, "").strip()):
            raise DeliveryError(f"{self._variable} is not set")
        if not (url := _parsed(written)):
            raise DeliveryError(f"{self._variable} does not hold a URL")
        if url.scheme != "https" and not (url.scheme == "http" and is_loopback(url.host)):
            raise DeliveryError(f"{self._variable} must hold an https URL")
        return url


class SlackChannel(WebhookChannel):
    """Posts to an incoming webhook. Labels are sent as plain text, so none becomes a link, a mention or markup."""

    def body(self, notice: Notice) -> dict[str, Any]:
        link = html.escape(_link(notice, self._public_url), quote=False)
        title = _TITLES.get(notice.details.get("event", notice.kind), "Incident")
        text = _escaped(notice.text.replace("\n", "\n• "), _SLACK_BLOCK)
        # Slack cannot link to a path.
        onward = (
            {"type": "mrkdwn", "text": f"<{link}|{_PAGES[notice.kind][1]}>", "verbatim": True}
            if self._public_url
            else _plain(f"In Verdict: {link}")
        )
        return {
            "text": f"{text}\n{link}",
            "mrkdwn": False,
            "unfurl_links": False,
            "blocks": [
                {"type": "header", "text": _plain(title)},
                {"type": "section", "text": _plain(text)},
                {"type": "section", "text": onward},
            ],
        }

    async def reason(self, response: httpx.Response) -> str:
        word = (await anext(response.aiter_bytes(), b"")).strip()
        return f" ({word.decode()})" if _SLACK_ERROR.fullmatch(word) else await super().reason(response)


def channels_of(schedule: Schedule, log: Callable[[str], None] | None) -> dict[str, Channel]:
    """The destinations by name. A service, which has a `log`, expects a variable that the schedule names to be set."""
    address = public_url()
    channels: dict[str, Channel] = {"log": LogChannel(log, address)} if log else {}
    for name, kind, named, usual in (
        ("webhook", WebhookChannel, schedule.webhook_variable, "VERDICT_WEBHOOK_URL"),
        ("slack", SlackChannel, schedule.slack_variable, "VERDICT_SLACK_WEBHOOK_URL"),
    ):
        if (named and log) or os.environ.get(named or usual):
            channels[name] = kind(named or usual, address)
    return channels


def _parsed(written: str) -> httpx.URL | None:
    try:
        url = httpx.URL(written)
        return url if url.host and 0 < (url.port or 1) < 2**16 else None
    except (httpx.InvalidURL, UnicodeError):
        return None


def _link(notice: Notice, public_url: str) -> str:
    incident_id = notice.details.get("incident_id")
    query = f"?{urlencode({'id': incident_id})}" if incident_id else ""
    return f"{public_url}/dashboard/{_PAGES[notice.kind][0]}{query}"


def _one_line(notice: Notice, public_url: str) -> str:
    return " ".join([*notice.text.splitlines(), _link(notice, public_url)])


def _failure(error: BaseException) -> str:
    if isinstance(error, TimeoutError):
        return f"did not answer within {_TIMEOUT_SECONDS} seconds"
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if cause:
        return "has a certificate that is not trusted, has expired or is for another name"
    return f"did not answer ({type(error).__name__})"


def _plain(text: str) -> dict[str, Any]:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escaped(text: str, most: int) -> str:
    """Escaped for Slack and cut to `most` UTF-16 units, but never inside an escape or a character."""
    units = html.escape(text, quote=False).encode("utf-16-le", "replace")
    if len(units) <= 2 * most:
        return units.decode("utf-16-le")
    return re.sub(r"&\w*$", "", units[: 2 * (most - 1)].decode("utf-16-le", "ignore")) + "…"
