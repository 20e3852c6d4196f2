"""The readers of the vendors' APIs, each against a loopback server."""

import json
import os
import signal
import subprocess
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import ANY

import pytest

from tests.support.vendors import CALLS, KEYS, PROJECT, Vendors, require, started, within
from verdict.adapters.importers.api_reader import ApiReader
from verdict.adapters.importers.vendors import api as client

VENDORS = ["langfuse", "langsmith", "datadog", "phoenix", "opik"]


@pytest.fixture
def server():
    with Vendors() as running:
        yield running


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    waited = []
    event = SimpleNamespace(wait=waited.append, set=lambda: None)
    monkeypatch.setattr(client, "threading", SimpleNamespace(Event=lambda: event))
    return waited


@pytest.fixture
def read(verdict_cli, server, sqlite_url):
    def read(vendor, *flags, exit_code=0, storage=sqlite_url, keys=KEYS):
        window = "--from", "2026-12-01", "--to", "2026-12-02T00:00:00+01:00"
        usual = "--base-url", server.url, "--project", PROJECT, "--storage", storage, "--page-size", 5
        result = verdict_cli("import", vendor, *usual, *window, *flags, exit_code=exit_code, env=keys)
        assert not any(value in result.output for value in KEYS.values())
        return result

    return read


def stored(result):
    return json.loads(result.stdout)["stored"]


def test_langfuse_is_asked_for_the_linked_prompt(read, verdict_cli, sqlite_url):
    read("langfuse")
    assert {trace["prompt_version"] for trace in verdict_cli.export("traces", sqlite_url)} == {"support@3"}


@pytest.mark.parametrize(
    ("vendor", "is_older"),
    [*((each, False) for each in VENDORS), ("langfuse", True), ("langsmith", True), ("opik", True)],
)
def test_every_call_of_the_window_is_read_whole_and_once(
    read, server, verdict_cli, sqlite_url, vendor, is_older
):
    server.is_older = is_older
    assert stored(read(vendor, "--from", started(1).isoformat(), "--to", started(11).isoformat())) == 10
    fields = (
        "prompt_redacted",
        "response_redacted",
        "input_tokens",
        "output_tokens",
        "session_id",
        "latency_ms",
    )
    traces = sorted(verdict_cli.export("traces", sqlite_url), key=lambda trace: trace["started_at"])
    assert [[trace[name] for name in fields] for trace in traces] == [
        [f"Question {n}", f"Answer {n}", 10, 2, "s", 1000] for n in range(1, 11)
    ]
    assert {trace["response_model"] or trace["request_model"] for trace in traces} == {"m"}
    wider = read(vendor, "--page-size", 100_000, "--from", "2024-01-01")
    assert json.loads(wider.stdout) == {
        "seen": 12,
        "stored": 2,
        "skipped": 10,
        "skip_reasons": {"already_stored": 10},
        "import_id": ANY,
    }


@pytest.mark.parametrize("vendor", VENDORS)
def test_an_interrupted_reading_continues_where_it_stopped(read, server, verdict_cli, storage_url, vendor):
    server.script += [None] * (2 if vendor == "langsmith" else 1) + [(503, {}, "down")] * client.ATTEMPTS
    failed = read(vendor, exit_code=1, storage=storage_url)
    assert stored(failed) == 5
    assert "run the same command again" in failed.stderr

    resumed = json.loads(read(vendor, storage=storage_url).stdout)
    assert (resumed["seen"], resumed["stored"], len(verdict_cli.export("traces", storage_url))) == (
        7,
        7,
        CALLS,
    )
    assert json.loads(read(vendor, storage=storage_url).stdout)["seen"] == CALLS


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_window_without_calls(read, vendor):
    assert stored(read(vendor, "--from", "2026-11-01", "--to", "2026-11-02")) == 0


def test_an_expired_cursor_starts_the_reading_again(read, server):
    server.script += [None, (403, {}, ""), (400, {}, "bad cursor")]
    read("phoenix", exit_code=2)
    assert stored(read("phoenix")) == 7


def test_an_empty_page_with_a_cursor_is_not_the_end(read, server):
    server.script.append((200, {}, {"data": [], "meta": {"cursor": "0"}}))
    assert stored(read("langfuse")) == CALLS


def test_a_repeated_cursor_ends_the_reading_with_a_warning(read, server):
    server.script += [None, (200, {}, {"data": [], "next_cursor": "5"})]
    result = read("phoenix")
    assert (stored(result), len(server.requests)) == (5, 2)
    assert "repeated a cursor" in result.stderr


@pytest.mark.parametrize(
    ("vendor", "headers", "wait"),
    [
        ("langfuse", {"Retry-After": "7"}, 7),
        ("langfuse", {"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ("datadog", {"X-RateLimit-Reset": "11"}, 11),
        ("opik", {"RateLimit-Reset": "13"}, 13),
        ("langsmith", {"Retry-After": "soon"}, 0.5),
    ],
)
def test_a_rate_limit_is_waited_out(read, server, waits, vendor, headers, wait):
    server.script.append((429, headers, ""))
    assert (stored(read(vendor)), waits) == (CALLS, [wait])


def test_ctrl_c_ends_a_wait_and_gives_the_account_so_far(server, sqlite_url):
    server.script += [None, (429, {"Retry-After": "600"}, "")]
    flags = "--from", "2026-12-01", "--to", "2026-12-02", "--page-size", "5", "--storage", sqlite_url
    command = [sys.executable, "-m", "verdict", "import", "langfuse", "--base-url", server.url, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores Ctrl-C, and so would its children.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env=os.environ | KEYS, preexec_fn=listen, **pipes) as process:
        try:
            assert any("Trying again in 600 s" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            assert json.loads(process.communicate(timeout=60)[0])["stored"] == 5
        finally:
            process.kill()


def test_a_wait_of_hours_is_left_to_the_user(read, server, waits):
    server.script.append((429, {"Retry-After": "7200"}, ""))
    assert "answered 429" in read("langfuse", exit_code=1).stderr
    assert waits == []


@pytest.mark.parametrize(
    ("vendor", "fault"),
    [
        ("datadog", (200, {}, {"data": [], "meta": {"status": "timeout", "page": None}})),
        ("opik", (200, {}, '{"code": 500, "message": "search failed"}\n')),
        ("phoenix", (200, {}, "<html>Gateway</html>")),
        ("langfuse", (413, {}, "")),
        ("langfuse", (422, {}, "")),
        ("phoenix", (520, {}, "")),
    ],
)
def test_an_incomplete_page_is_asked_for_again(read, server, vendor, fault):
    server.script += [None, fault]
    assert stored(read(vendor)) == CALLS


def test_a_server_that_stalls_times_out(read, server):
    server.script += ["stall"] * client.ATTEMPTS
    assert "timed out after 0.05 s" in read("phoenix", "--timeout", 0.05, exit_code=1).stderr


def test_keys_follow_a_redirect_only_within_the_same_server(read, server):
    with Vendors() as elsewhere:
        server.script.append((307, {"Location": f"{elsewhere.url}/api/v2/llm-obs/v1/spans/events"}, ""))
        assert "keys are not sent on" in read("datadog", exit_code=2).stderr
        assert elsewhere.requests == []
    server.script.append((307, {"Location": "/v1/private/spans/search"}, ""))
    assert stored(read("opik")) == CALLS


def test_a_key_that_the_server_repeats_is_not_shown(read, server):
    server.script.append((401, {}, f"{KEYS['DD_API_KEY']} is wrong"))
    assert "<SECRET> is wrong. Check the keys" in read("datadog", exit_code=2).stderr


@pytest.mark.parametrize(
    ("flags", "keys", "message"),
    [
        ((), {"LANGSMITH_API_KEY": None, "LANGCHAIN_API_KEY": None}, "Set LANGSMITH_API_KEY"),
        ((), {"LANGSMITH_API_KEY": "two\nlines"}, "characters that a key cannot have"),
        (("--project", "typo"), KEYS, "no project 'typo'"),
        (("--from", "2027-01-01"), KEYS, "earlier than --to"),
        (("--from", "yesterday"), KEYS, "write it as 2026-12-01"),
        (("--base-url", "127.0.0.1"), KEYS, "http or https"),
    ],
)
def test_mistakes_are_named(read, flags, keys, message):
    assert message in read("langsmith", *flags, keys=keys, exit_code=2).stderr


@pytest.mark.parametrize(("vendor", "before"), [("langfuse", 0), ("langsmith", 1), ("opik", 0)])
def test_a_501_for_the_newer_route_leads_to_the_older(read, server, waits, vendor, before):
    server.is_older = True
    server.script += [None] * before + [(501, {}, "")]
    assert (stored(read(vendor)), waits) == (CALLS, [])


@pytest.mark.parametrize("is_older", [False, True])
@pytest.mark.parametrize(
    "fits",
    [
        lambda given: int(given["limit"]) <= 2,
        lambda given: len(within(given["fromStartTime"], given["toStartTime"])) < CALLS,
        lambda given: int(given["limit"]) < 5 or (given.get("page", "1"), given.get("cursor")) == ("1", None),
    ],
    ids=["small pages", "short windows", "small later pages"],
)
def test_langfuse_is_asked_for_less_when_a_query_is_too_much(read, server, is_older, fits):
    answer, server.is_older = server.langfuse, is_older
    server.langfuse = lambda given, headers: require(fits(given), 422) or answer(given, headers)
    counts = json.loads(
        read("langfuse", "--from", started(0).isoformat(), "--to", started(60).isoformat()).stdout
    )
    assert (counts["seen"], counts["stored"]) == (CALLS, CALLS)


def test_a_query_that_is_never_small_enough_ends_the_import(read, server):
    server.langfuse = lambda given, headers: require(False, 422)
    assert "answered 422" in read("langfuse", exit_code=2).stderr
    assert len(server.requests) < 20


def test_langfuses_flat_metadata_is_read_like_the_nested(read, server, verdict_cli, sqlite_url):
    metadata = {
        "attributes.gen_ai.provider.name": "anthropic",
        "attributes.gen_ai.request.model": "asked-for",
        "attributes.gen_ai.response.id": "msg_1",
        "resourceAttributes.service.name": "checkout",
        "resourceAttributes.service.version": "r42",
    }
    call = {"id": "o", "traceId": "t", "type": "GENERATION", "startTime": started(0).isoformat()}
    server.script.append((200, {}, {"data": [call | {"metadata": metadata}]}))
    read("langfuse")
    (trace,) = verdict_cli.export("traces", sqlite_url)
    fields = "provider", "request_model", "response_id", "service_name"
    assert [*(trace[name] for name in fields), trace["tags"]["release"]] == list(metadata.values())


@pytest.mark.parametrize("suffix", ["/api/v1", "/api/", "/api/v1/"])
def test_langsmiths_endpoint_may_end_in_the_apis_prefix(read, server, suffix):
    assert stored(read("langsmith", "--base-url", server.url + suffix)) == CALLS
    asked = set(server.requests[-1][1]["selects"])
    assert asked >= {"FIRST_TOKEN_TIME", "PROMPT_TOKEN_DETAILS", "COMPLETION_TOKEN_DETAILS"}


@pytest.mark.parametrize(
    ("vendor", "variables", "host"),
    [
        ("datadog", {"DD_SITE": None}, "api.datadoghq.com"),
        ("datadog", {"DD_SITE": "datadoghq.eu"}, "api.datadoghq.eu"),
        ("datadog", {"DD_SITE": "us5.datadoghq.com"}, "api.us5.datadoghq.com"),
        ("datadog", {"DD_SITE": "ap1.datadoghq.com"}, "api.ap1.datadoghq.com"),
        ("langsmith", {"LANGCHAIN_ENDPOINT": "https://old.test"}, "old.test"),
        (
            "langsmith",
            {"LANGCHAIN_ENDPOINT": "https://old.test", "LANGSMITH_ENDPOINT": "https://new.test"},
            "new.test",
        ),
        ("langfuse", {"LANGFUSE_BASEURL": "https://own.test"}, "own.test"),
    ],
)
def test_keys_go_to_the_server_that_the_vendors_own_variable_names(
    verdict_cli, sqlite_url, monkeypatch, vendor, variables, host
):
    hosts = []
    monkeypatch.setattr(
        ApiReader, "items", lambda self, bookmark: hosts.append(self._client._base.host) or []
    )
    flags = "--from", "2026-12-01", "--to", "2026-12-02", "--project", PROJECT, "--storage", sqlite_url
    verdict_cli("import", vendor, *flags, env=KEYS | variables)
    assert hosts == [host]


@pytest.mark.parametrize(
    ("vendor", "is_older"),
    [("langfuse", False), ("langfuse", True), ("langsmith", False), ("phoenix", False)],
)
def test_scores_come_with_their_calls(read, server, verdict_cli, sqlite_url, vendor, is_older):
    server.is_older, server.scored = is_older, [2, 3, 4, 9, 10]

    assert [stored(read(vendor)), stored(read(vendor))] == [CALLS + 5, 0]

    unhelpful = verdict_cli.export("traces", sqlite_url, "--where", "score.helpful=false")
    assert {each["prompt_redacted"] for each in unhelpful} == {"Question 2", "Question 4", "Question 10"}
    assert [each["comment"] for each in verdict_cli.export("scores", sqlite_url)] == ["Why"] * 5


def test_a_key_that_may_not_read_scores_still_gets_the_calls(read, server):
    server.script.extend([None, None, None, (403, {}, "no")])
    result = read("langfuse")
    assert stored(result) == CALLS and "scores could not be read" in result.output
