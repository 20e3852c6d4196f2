import html
import re

import pytest

from tests.support.webhook import Webhook, self_signed
from verdict.adapters.channels import channels_of, public_url
from verdict.domain.drift.notices import DeliveryError, Notice
from verdict.domain.errors import InputError
from verdict.domain.jobs import Schedule

PATH = "/dashboard/monitor/incident?id=inc_1"


@pytest.fixture
def send(monkeypatch):
    async def send(destination, url, text="Refusals rose.\nLatency rose."):
        monkeypatch.setenv("HOOK", url)
        channel = channels_of(Schedule(webhook_variable="HOOK", slack_variable="HOOK"), None)[destination]
        await channel.send(Notice("n1", "drift", "t", text, {"incident_id": "inc_1", "event": "opened"}))

    return send


@pytest.mark.parametrize(
    ("written", "base"),
    [
        ("", ""),
        (" https://verdict.test/ ", "https://verdict.test"),
        ("http://10.0.0.5:8000/admin/verdict/dashboard/", "http://10.0.0.5:8000/admin/verdict"),
        ("https://verdict.test/a|b>", "https://verdict.test/a%7Cb%3E"),
    ],
)
async def test_a_notice_links_to_its_incident(send, monkeypatch, written, base):
    monkeypatch.setenv("VERDICT_PUBLIC_URL", written)
    with Webhook() as hook:
        await send("webhook", hook.url)
        await send("slack", hook.url)
    posted, slack = hook.taken()
    assert posted["notification"]["url"] == base + PATH
    assert posted["notification"]["text"] == f"Refusals rose. Latency rose. {base}{PATH}"
    assert slack["text"].endswith(base + PATH)
    shown = f"<{base}{PATH}|Open the incident>" if base else f"In Verdict: {PATH}"
    assert [block["text"]["text"] for block in slack["blocks"]] == [
        "Alert",
        "Refusals rose.\n• Latency rose.",
        shown,
    ]


@pytest.mark.parametrize(
    "written",
    ["verdict.test", "ftp://verdict.test", "https://", "https://jo:pw@v.test", "https://v.test/?a=1"],
)
def test_a_bad_public_address_is_refused(monkeypatch, written):
    monkeypatch.setenv("VERDICT_PUBLIC_URL", written)
    with pytest.raises(InputError, match="VERDICT_PUBLIC_URL must be an address"):
        public_url()


@pytest.mark.parametrize("label", ["<!channel> <https://a.test|*b*> :x:", "a" + "&" * 5000, "a😀" * 5000])
async def test_slack_gets_labels_as_text_and_within_its_limits(send, label):
    with Webhook() as hook:
        await send("slack", hook.url, label)
    (body,) = hook.taken()
    section = body["blocks"][1]["text"]
    assert (body["mrkdwn"], section["type"], section["emoji"]) == (False, "plain_text", False)
    for text, most in ((body["text"], 4000), (section["text"], 3000)):
        assert len(text.encode("utf-16-le")) <= 2 * most
        assert not re.search("[<>]|&(?!(amp|lt|gt);)", text)
    assert label.startswith(html.unescape(section["text"]).removesuffix("…"))
    assert body["text"].endswith(PATH)


@pytest.mark.parametrize(
    ("status", "reply", "said", "rejected"),
    [
        (410, b"channel_is_archived", "answered 410 (channel_is_archived)", True),
        (404, b"No page at /private-path", "answered 404", True),
        (429, b"rate_limited", "answered 429 (rate_limited)", False),
        (302, b"", "answered 302, a redirect, which is not followed", False),
    ],
)
async def test_slacks_refusal_is_named(send, status, reply, said, rejected):
    with (
        Webhook(status, refusal=reply, headers={"Retry-After": "90", "Location": "/other"}) as hook,
        pytest.raises(DeliveryError) as refused,
    ):
        await send("slack", hook.url)
    assert (str(refused.value), refused.value.rejected) == (f"the address in HOOK {said}", rejected)
    assert (refused.value.retry_delay(1).seconds, len(hook.posts)) == (90, 1)


async def test_tls_needs_a_trusted_certificate_of_the_right_name(send, monkeypatch, tmp_path):
    right, wrong = self_signed(tmp_path / "right.pem"), self_signed(tmp_path / "wrong.pem", "DNS:other.test")
    monkeypatch.setenv("SSL_CERT_FILE", str(wrong))
    for certificate in right, wrong:
        with Webhook(certificate=certificate) as hook, pytest.raises(DeliveryError, match="certificate"):
            await send("webhook", hook.url)
        assert not hook.posts
    monkeypatch.setenv("SSL_CERT_FILE", str(right))
    with Webhook(certificate=right) as hook:
        await send("webhook", hook.url)
    assert [each["id"] for each in hook.notices()] == ["n1"]


@pytest.mark.parametrize("url", ["private-path", "https://127.0.0.1:99999/private-path", "ftp://127.0.0.1/a"])
async def test_a_bad_destination_is_named_and_not_quoted(send, url):
    with pytest.raises(DeliveryError, match=r"^HOOK (does not hold a|must hold an https) URL$"):
        await send("webhook", url)
