import asyncio
import signal
from datetime import timedelta

import click
import pytest

from tests.support.records import trace
from verdict.domain.values import utc_now
from verdict.entrypoints.cli.output import confirm
from verdict.storage import BufferedStorage, SQLiteStorage


@pytest.fixture
def path(tmp_path):
    with SQLiteStorage(tmp_path / "verdict.db") as storage:
        for days, session in enumerate(["ann", "bob", "ann", "bob"]):
            started_at = utc_now() - timedelta(days=10 * days, hours=1)
            text = f"zq{session}{days}"
            storage.insert_trace(
                trace(days, session_id=session, started_at=started_at, prompt_redacted=text, tenant_id=None)
            )
    return tmp_path / "verdict.db"


def left(path):
    with SQLiteStorage(path) as storage:
        return [each.trace_id for each in storage.list_traces()]


def test_delete_asks_first(verdict_cli, path):
    command = "delete", "--where", "session_id=ann", "--storage", path
    assert verdict_cli.json(*command, "--dry-run", "--json")["would_delete"]["traces"] == 2
    assert "2 traces in 1 session" in verdict_cli(*command, input="n\n", exit_code=1).stderr
    verdict_cli(*command, input="", exit_code=1)
    assert len(left(path)) == 4

    assert "Deleted 2 traces." in verdict_cli(*command, input="y\n").stdout
    assert left(path) == ["t1", "t3"]
    assert b"zqann" not in path.read_bytes()
    assert verdict_cli(*command).stdout == "Deleted nothing.\n"


def test_delete_for_scripts(verdict_cli, path):
    result = verdict_cli.json("delete", "--where", "zqbob1", "--yes", "--json", "--storage", path)
    assert result == {
        "deleted": {
            "traces": 1,
            "judgments": 0,
            "spans": 0,
            "runs": 0,
            "turns": 0,
            "labels": 0,
            "judge_calls": 0,
            "kept_calls": 0,
            "scores": 0,
        },
        "scrub": "done",
    }


def test_prune_by_age_or_time(verdict_cli, path):
    assert "2 traces" in verdict_cli("prune", "--older-than", "2w", "--dry-run", "--storage", path).stdout
    assert verdict_cli("prune", "--older-than", "30", "--storage", path).stdout == "Deleted 1 trace.\n"
    verdict_cli("prune", "--before", (utc_now() - timedelta(days=5)).date(), "--storage", path)
    assert left(path) == ["t0"]


@pytest.mark.parametrize(
    "command",
    [
        ["prune"],
        ["prune", "--older-than", "0"],
        ["prune", "--older-than", "3m"],
        ["prune", "--before", "soon"],
        ["prune", "--older-than", "1d", "--before", "2026-01-01"],
        ["delete", "--yes"],
        ["delete", "--yes", "--user-id", " ", "--where", "session_id=ann"],
        ["delete", "--yes", "--user-id", "ann", "--where", "NOT"],
        ["delete", "--yes", "--where", ""],
        ["delete", "--yes", "--where", "session_id="],
        ["delete", "--yes", "--where", "sesion_id=ann"],
    ],
)
def test_an_unclear_command_deletes_nothing(verdict_cli, path, command):
    verdict_cli(*command, "--storage", path, exit_code=2)
    assert len(left(path)) == 4


def test_the_storage_methods(path):
    with BufferedStorage(SQLiteStorage(path)) as storage:
        storage.insert_trace(trace(9, started_at=utc_now() - timedelta(days=99), tenant_id="other"))
        assert storage.prune_before((utc_now() - timedelta(days=15)).isoformat()) == 3
        storage.delete_trace("t0")
        storage.delete_trace("unknown")
        with pytest.raises(ValueError, match="cutoff_iso"):
            storage.prune_before("yesterday")
    assert left(path) == ["t1"]
    assert b"zqann" not in path.read_bytes()


def test_ctrl_c_at_a_question_aborts_without_waiting_for_an_answer(monkeypatch):
    def interrupted(prompt):
        signal.raise_signal(signal.SIGINT)
        return "y"

    async def ask():
        before = signal.getsignal(signal.SIGINT)
        with pytest.raises(click.Abort):
            confirm("Delete for good?")
        assert signal.getsignal(signal.SIGINT) is before

    monkeypatch.setattr("click.termui.visible_prompt_func", interrupted)
    asyncio.run(ask())
