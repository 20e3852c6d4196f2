"""`init(endpoint=)` against a real collector, behind a gateway that can be made to misbehave."""

import logging
import signal
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import httpx
import pytest
from litestar.testing import TestClient

import verdict
from tests.support.gateway import gateway
from tests.support.records import TENANT
from tests.support.servers import collector_app
from verdict.domain.ingest.spool import INGEST_PATH
from verdict.entrypoints.sdk.recorder import get_recorder
from verdict.entrypoints.services import open_store
from verdict.storage import open_storage

KEY = "a-key-for-these-tests"

PRELUDE = """
import multiprocessing, os, signal, verdict
from verdict.entrypoints.sdk.recorder import get_recorder

def call(name):
    get_recorder().record(verdict.Trace(trace_id=name, prompt_redacted="Hello"))

def start():
    verdict.init(instrumentors=[])
"""


class Site:
    """`meddle(forward)` stands between the application and the collector."""

    def __init__(self, collector, storage):
        self.url, self.lines = None, []
        self.heal()
        self._collector, self._storage = collector, storage

    def heal(self):
        self.meddle = lambda forward: forward()

    def answer(self, headers, body):
        def forward():
            self.lines += body.splitlines()
            return self._collector.post(INGEST_PATH, content=body, headers=headers)

        return self.meddle(forward)

    def answer_get(self, headers, path):
        return self.meddle(lambda: self._collector.get(path, headers=headers))

    def init(self, **settings):
        return verdict.init(**{"endpoint": self.url, "api_key": KEY, "instrumentors": [], **settings})

    def stored(self, tenant_id=TENANT):
        with open_storage(self._storage) as storage:
            return sorted(each.trace_id for each in storage.list_traces(tenant_id=tenant_id, limit=10_000))

    def run(self, script, first="", exit_code=0):
        command = [sys.executable, "-W", "ignore", "-c", first + PRELUDE + textwrap.dedent(script)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == exit_code, done.stderr
        return done.stderr


@pytest.fixture
def site(sqlite_url, monkeypatch):
    with TestClient(collector_app(open_store(sqlite_url), TENANT, KEY, 4)) as collector:
        made = Site(collector, sqlite_url)
        with gateway(made.answer, made.answer_get) as made.url:
            monkeypatch.setenv("VERDICT_ENDPOINT", made.url)
            monkeypatch.setenv("VERDICT_API_KEY", KEY + "\n")
            yield made
            verdict.shutdown()


def call(name, text="Hello"):
    get_recorder().record(verdict.Trace(trace_id=name, prompt_redacted=text))


def spooled(root=None):
    return list((root or Path.home()).rglob("verdict-agent-*"))


def counts():
    return verdict.get_client().runtime_metrics.snapshot()["capture"]


@pytest.mark.parametrize("buffered", [False, True])
def test_calls_spans_runs_and_scores_arrive_redacted(site, gpt, sqlite_url, verdict_cli, caplog, buffered):
    caplog.set_level(logging.INFO, "httpx")
    client = site.init(instrumentors=["openai"], buffered_writes=buffered)
    with verdict.agent_run(name="support") as run, run.turn(user_input="Hi"), verdict.span("answer"):
        gpt.chat.completions.create(
            model="gpt-4o", messages=[{"role": "user", "content": "I am ada@example.com"}]
        )
        verdict.score("helpful", True)

    assert client.flush(60)

    (trace,) = verdict_cli.export("traces", sqlite_url, "--tenant-id", TENANT)
    assert trace["prompt_redacted"] == "I am <EMAIL>"
    assert [each["name"] for each in verdict_cli.export("scores", sqlite_url, "--tenant-id", TENANT)] == [
        "helpful"
    ]
    with open_storage(sqlite_url) as storage:
        assert [each.name for each in storage.list_spans(tenant_id=TENANT)] == ["answer"]
        assert [each.run.agent_name for each in storage.list_agent_run_bundles(TENANT)] == ["support"]
    (file,) = spooled()
    assert b"example.com" not in file.read_bytes()
    assert not [each for each in caplog.records if site.url in each.getMessage()]
    verdict.shutdown()
    assert spooled() == []


@pytest.mark.parametrize("answer", [None, httpx.Response(503), httpx.Response(401), httpx.Response(200)])
def test_records_wait_for_a_failing_server_and_the_next_start_delivers_them(site, caplog, answer):
    site.meddle = lambda _: answer
    site.init()
    call("first")
    assert not verdict.flush(0.05)
    verdict.shutdown()
    assert site.stored() == []
    assert caplog.text.count("could not deliver") == caplog.text.count("for its next start") == 1
    assert KEY not in caplog.text + str(spooled())

    site.heal()
    site.init(service_name="renamed")
    verdict.shutdown()

    assert site.stored() == ["first"]


def test_calls_go_on_while_the_server_hangs(site):
    reached, released = threading.Event(), threading.Event()
    site.meddle = lambda forward: (reached.set(), released.wait(60), forward())[-1]
    site.init()
    call("a")
    assert not verdict.flush(0)
    assert reached.wait(60)

    call("b")

    assert sum(path.read_bytes().count(b"\n") for path in spooled()) == 2
    assert site.stored() == []
    released.set()
    assert verdict.flush()
    assert site.stored() == ["a", "b"]


def test_a_flush_outlasts_a_lost_reply(site):
    site.meddle = lambda forward: (forward(), site.heal())[-1]
    site.init()
    call("a")
    assert verdict.flush(60)
    assert (site.stored(), len(site.lines)) == (["a"], 2)


def test_records_never_go_to_another_endpoint(site, refusing_port):
    site.init(endpoint=f"http://127.0.0.1:{refusing_port}")
    call("elsewhere")
    verdict.shutdown()

    site.init()
    call("here")

    assert verdict.flush()
    assert site.stored() == ["here"]


@pytest.fixture
def new_key(verdict_cli, sqlite_url, site):
    def make(tenant_id):
        flags = "--storage", sqlite_url, "--tenant-id", tenant_id
        made = verdict_cli.json("key", "create", "--role", "ingest", *flags)
        return made["key"], lambda: verdict_cli("key", "revoke", made["key_id"], *flags)

    return make


def run_once(site, *names, **settings):
    site.init(**settings)
    for name in names:
        call(name)
    verdict.shutdown()


def test_a_revoked_keys_records_go_to_its_tenant_and_no_other(site, new_key):
    (old, revoke), (new, _), (foreign, _) = new_key("acme"), new_key("acme"), new_key("globex")
    revoke()
    run_once(site, "waiting", api_key=old)

    run_once(site, "theirs", api_key=foreign)
    assert (site.stored("acme"), site.stored("globex")) == ([], ["theirs"])

    run_once(site, api_key=new, service_name="renamed")
    assert (site.stored("acme"), site.stored("globex"), spooled()) == (["waiting"], ["theirs"], [])


def test_a_mistyped_keys_records_follow_only_the_application_that_wrote_them(site, new_key):
    (right, _), (foreign, _) = new_key("acme"), new_key("globex")
    run_once(site, "waiting", api_key=right[:-1], service_name="support")

    run_once(site, api_key=foreign, service_name="billing")
    run_once(site, api_key=foreign, service_name="support", tenant_id="globex")
    run_once(site, api_key=right, service_name="support")

    assert (site.stored("acme"), site.stored("globex")) == (["waiting"], [])


def test_a_full_spool_drops_and_counts_new_records_and_recovers(site, tmp_path):
    site.meddle = lambda _: None
    site.init(spool_directory=tmp_path / "spool", spool_max_bytes=20_000)
    for number in range(10):
        call(f"t{number}", "word " * 600)
    kept = 10 - counts()["dropped_records"]
    assert 0 < kept < 10

    site.heal()
    assert verdict.flush(60)
    call("u")

    assert verdict.flush(60)
    assert site.stored() == [*(f"t{number}" for number in range(kept)), "u"]
    assert spooled() == []


def test_rejected_records_are_counted_and_never_fill_the_spool(site, caplog):
    site.meddle = lambda _: httpx.Response(413)
    for number in range(8):
        site.init(spool_max_bytes=40_000)
        call(f"t{number}", "word " * 100)
        assert verdict.flush(60)
        assert counts()["dropped_records"] == 1
        verdict.shutdown()
    assert 0 < sum(path.stat().st_size for path in spooled()) <= 5_000
    assert "Rejected records" in caplog.text


def test_a_function_without_a_home_delivers_by_flush(site, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    assert site.run("start(); call('a'); assert verdict.flush(60); os._exit(0)") == ""
    assert site.stored() == ["a"]
    assert spooled(tmp_path / "temporary")


@pytest.mark.parametrize(
    "first", ["", "from gevent import monkey; monkey.patch_all()"], ids=["plain", "gevent"]
)
def test_an_exit_delivers(site, first):
    assert site.run("start(); call('a')", first) == ""
    assert (site.stored(), spooled()) == (["a"], [])


def test_sigterm_delivers(site):
    site.run("start(); call('a'); signal.raise_signal(signal.SIGTERM)", exit_code=-signal.SIGTERM)
    assert site.stored() == ["a"]


def test_the_next_start_delivers_what_a_killed_process_left(site):
    site.meddle = lambda _: None
    site.run("start(); call('a'); signal.raise_signal(signal.SIGKILL)", exit_code=-signal.SIGKILL)
    site.heal()
    site.run("start()")
    assert site.stored() == ["a"]


def test_forked_workers_share_the_folder_and_each_record_is_sent_once(site):
    script = """
        def work(worker):
            for number in range(50):
                call(f"{worker}-{number}")
            assert worker % 2 or verdict.flush(60)

        start()
        call("parent")
        with multiprocessing.get_context("fork").Pool(4) as pool:
            pool.map(work, range(4))
    """
    assert site.run(script) == ""
    assert len(site.stored()) == len(site.lines) == 201


def test_a_named_store_beats_the_environment(site, tmp_path):
    client = verdict.init(storage=tmp_path / "own.db")
    call("a")
    assert verdict.flush()
    assert (len(client.storage.list_traces()), site.lines) == (1, [])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"endpoint": "verdict.example"}, "endpoint must be like"),
        ({"endpoint": ""}, "endpoint must be like"),
        ({"endpoint": "https://127.0.0.1:99999"}, "endpoint must be like"),
        ({"endpoint": "https://ada:word@127.0.0.1"}, "without a login"),
        ({"endpoint": "http://verdict.invalid"}, "allow_insecure_http"),
        ({"endpoint": "http://127.0.0.1:9", "api_key": "a\nb"}, "api_key"),
        ({"endpoint": "http://127.0.0.1:9", "storage": "a.db"}, "rules out storage"),
        ({"api_key": KEY}, "api_key needs endpoint"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        verdict.init(**settings)
    assert verdict.get_client() is None
