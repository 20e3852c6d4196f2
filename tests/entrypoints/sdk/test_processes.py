"""Real processes that start together, fork, and exit without `shutdown()`."""

import gc
import signal
import subprocess
import sys
import textwrap
from importlib import import_module

import pytest

from verdict.entrypoints.sdk.storage import storage_at
from verdict.storage import BufferedStorage, InMemoryStorage

BOTH_MODES = pytest.mark.parametrize("buffered", [False, True], ids=["committed", "buffered"])

PRELUDE = """
import atexit, multiprocessing, os, sys, threading, verdict
url, storage, buffered = sys.argv[1:]

def start():
    verdict.init(storage=storage, buffered_writes=buffered == "True")

def connect():
    import openai
    # Without keep-alive, so that forked processes share no connection.
    return openai.OpenAI(api_key="dummy", base_url=url + "/v1", default_headers={"Connection": "close"})

def call(text):
    gpt.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": text}])

def fork(work):
    if not (pid := os.fork()):
        work()
        os._exit(0)
    return pid
"""


@pytest.fixture
def run(server, buffered):
    def stored_prompts(storage_url, script, first="", exit_code=0, is_quiet=True):
        command = [
            sys.executable,
            "-W",
            "ignore:This process",
            "-c",
            first + PRELUDE + textwrap.dedent(script),
        ]
        done = subprocess.run(
            [*command, server.url, storage_url, str(buffered)], capture_output=True, text=True, timeout=120
        )
        assert (done.returncode, done.stderr if is_quiet else "") == (exit_code, ""), done.stderr
        with storage_at(storage_url) as storage:
            return sorted(each.prompt_redacted for each in storage.list_traces(limit=1000))

    return stored_prompts


@BOTH_MODES
def test_a_script_that_just_exits(run, storage_url):
    script = """
        atexit.register(call, "at exit")
        start()
        gpt = connect()
        threading.Thread(target=lambda: (threading.main_thread().join(), call("late thread"))).start()
        call("only")
    """
    assert run(storage_url, script) == ["at exit", "late thread", "only"]


@BOTH_MODES
def test_eight_processes_on_one_new_file(run, sqlite_url):
    script = """
        import genai_prices.data
        from verdict.entrypoints.sdk import delivery, outbox, storage as opened
        opened._BUSY_SECONDS = delivery._PROMPT_SECONDS = outbox.WAIT_SECONDS = 60
        gpt, context = connect(), multiprocessing.get_context("fork")
        together = context.Barrier(8)

        def work(worker):
            together.wait()
            start()
            for number in range(10):
                call(f"{worker}.{number}")

        workers = [context.Process(target=work, args=(worker,)) for worker in range(8)]
        for each in workers:
            each.start()
    """
    assert run(sqlite_url, script) == [f"{worker}.{number}" for worker in range(8) for number in range(10)]


@BOTH_MODES
def test_forked_workers(run, storage_url):
    script = """
        gpt = connect()
        start()
        early = fork(lambda: call("during start-up"))
        call("before")
        busy = threading.Thread(target=lambda: [verdict.trace(len)([]) for _ in range(99)])
        busy.start()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(call, ["pool 1", "pool 2"])
        busy.join()
        parent_left, leaving = os.pipe()

        def outlive_the_parent():
            call("child")
            os.close(leaving)
            os.read(parent_left, 1)
            call("orphan")

        fork(outlive_the_parent)
        os.waitpid(early, 0)
        call("after")
    """
    assert run(storage_url, script) == [
        "after",
        "before",
        "child",
        "during start-up",
        "orphan",
        "pool 1",
        "pool 2",
    ]


@pytest.mark.parametrize("buffered", [False])
def test_under_gevent_the_application_sees_no_event_loop(run, storage_url):
    script = """
        import asyncio, gevent
        start()
        gpt = connect()
        gevent.joinall([gevent.spawn(call, text) for text in "abc"], raise_error=True)
        assert asyncio._get_running_loop() is None
        assert len(verdict.get_client().storage.list_traces()) == 3
        os.waitpid(fork(lambda: call("d")), 0)
    """
    first = "from gevent import monkey; monkey.patch_all()"
    assert run(storage_url, script, first) == ["a", "b", "c", "d"]


@pytest.mark.parametrize("buffered", [True])
def test_sigterm_still_ends_the_process_and_loses_no_buffered_call(run, sqlite_url):
    script = """
        import signal
        from verdict.storage import BufferedStorage, SQLiteStorage
        verdict.init(storage=BufferedStorage(SQLiteStorage(storage), flush_interval=600))
        gpt = connect()
        call("last")
        signal.raise_signal(signal.SIGTERM)
    """
    assert run(sqlite_url, script, exit_code=-signal.SIGTERM) == ["last"]


@BOTH_MODES
def test_processes_that_are_ended_during_an_outage_lose_nothing(run, sqlite_url):
    script = """
        import signal, sqlite3
        from verdict.entrypoints.sdk import storage as opened
        opened._BUSY_SECONDS = 0.05
        opened.SQLiteStorage(storage).close()
        rival = sqlite3.connect(storage.removeprefix("sqlite:///"))
        rival.execute("BEGIN IMMEDIATE")
        start()
        gpt = connect()
        call("before")
        os.waitpid(fork(lambda: [call("child 1"), call("child 2")]), 0)
        call("last")
        signal.raise_signal(signal.SIGTERM)
    """
    assert run(sqlite_url, script, exit_code=-signal.SIGTERM, is_quiet=False) == []
    assert run(sqlite_url, "start()") == ["before", "child 1", "child 2", "last"]


def test_a_collected_storage_does_not_tell_the_others_that_the_process_is_leaving():
    import_module("multiprocessing.util")
    with BufferedStorage(InMemoryStorage(), flush_interval=60) as storage:
        InMemoryStorage().close()
        gc.collect()
        assert not storage._outbox.must_wait
