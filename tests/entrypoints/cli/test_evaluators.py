import json
import sys

import pytest

from tests.support.judges import reply
from tests.support.providers import Answer, ProviderServer
from tests.support.records import trace
from verdict.storage import SQLiteStorage

CHECKS = """
import numpy as np

given = []

def shape(trace):
    given.append(trace.trace_id)
    print("noise")
    number = int(trace.trace_id[1:])
    if number == 0:
        raise ValueError("mail ada@example.com")
    return {1: None, 2: [1], 3: float("nan")}.get(number, {"even": np.bool_(number % 2 == 0), "size": number})

async def tone(trace):
    return "calm"

async def leaves(trace):
    import asyncio
    if trace.trace_id in ("t0", "t1"):
        raise SystemExit(3) if trace.trace_id == "t0" else asyncio.CancelledError()
    return {"share": float("nan") if trace.trace_id == "t2" else 0.5, "read": True}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VERDICT_STORAGE", str(tmp_path / "verdict.db"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "own_checks.py").write_text(CHECKS)
    with SQLiteStorage(tmp_path / "verdict.db") as opened:
        for n in range(6):
            opened.insert_trace(trace(n, tenant_id=None, session_id=f"s{n // 2}", environment=f"e{n // 4}"))
    yield tmp_path
    sys.modules.pop("own_checks", None)


def test_a_scorer_is_given_each_call_once_and_its_failures_are_coverage(verdict_cli, folder):
    command = "pipeline", "--scorer", "own_checks:shape", "--scorer", "own_checks:tone", "--json"
    assert verdict_cli.json(*command, "--dry-run")["scorers"][0]["planned"] == 6
    result = verdict_cli(*command)
    shape, tone = json.loads(result.stdout)["scorers"]
    assert (shape["scored"], shape["not_applicable"], shape["errors"], tone["scored"]) == (2, 1, 3, 6)
    stored = {
        (each["trace_id"], each["name"]): each["value"] for each in verdict_cli.export("scores", "verdict.db")
    }
    assert (stored["t4", "even"], stored["t5", "size"], stored["t0", "tone"], len(stored)) == (
        True,
        5,
        "calm",
        10,
    )

    assert verdict_cli.json(*command)["scorers"][0]["earlier_errors"] == 3
    assert len(sys.modules["own_checks"].given) == 6
    said = verdict_cli(*command, "--retry-rejected", "--where", "trace_id=t0").stderr
    assert "ValueError: mail <EMAIL>" in said
    (folder / "own_checks.py").write_text("def shape(trace): return True\ntone = shape\n")
    del sys.modules["own_checks"]
    assert [each["scored"] for each in verdict_cli.json(*command)["scorers"]] == [3, 0]


def test_an_async_scorer_cannot_end_the_run_and_a_bad_value_costs_only_itself(verdict_cli):
    (run,) = verdict_cli.json("pipeline", "--scorer", "own_checks:leaves", "--json")["scorers"]
    assert (run["scored"], run["errors"]) == (3, 3)
    listed = verdict_cli.json("score", "list", "--json")["scores"]
    assert {each["name"]: each["count"] for each in listed} == {"read": 4, "share": 3}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--scorer own_checks", "module:function"),
        ("--scorer nowhere:f", "No module named 'nowhere'"),
        ("--scorer own_checks:given", "takes one argument"),
        ("--scorer own_checks:tone --schedule", "cannot be scheduled"),
        ("--unit run", "--judge-provider"),
        ("--evaluator unknown", "No evaluator is kept"),
    ],
)
def test_bad_input_names_its_cause(verdict_cli, flags, cause):
    assert cause in verdict_cli("pipeline", *flags.split(), exit_code=2).stderr


def test_an_evaluator_is_run_again_and_scheduled_by_name(verdict_cli):
    answer = Answer(text=reply(resolved="FAIL", no_repetition="PASS", no_frustration="PASS"))
    with ProviderServer(answer) as server:
        judge = f"--judge-provider openai --judge-model gpt-4o-mini --judge-base-url {server.url}/v1"
        own = "--unit conversation --name support --where environment=e0 --max-cost 1 --json"
        first = verdict_cli.json("pipeline", *judge.split(), *own.split())["run"]
        again = verdict_cli.json("pipeline", "--evaluator", "support", "--json")["run"]
        wider = verdict_cli.json("pipeline", "--evaluator", "support", "--where", "", "--json")["run"]
        assert [each["judged"] for each in (first, again, wider)] == [2, 0, 1]
        assert len({each["evaluator_fingerprint"] for each in (first, again, wider)}) == 1
        assert len(server.requests) == 3
    for command in (["evaluators"], ["pass-rates"], ["calibrate"], ["label", "queue"]):
        assert "resolved: By the end" in verdict_cli(*command).output
    verdict_cli("pipeline", "--evaluator", "support", "--schedule")
    verdict_cli("pipeline", "--evaluator", "support", "--name", "cheap", "--max-cost", "0.1", "--schedule")
    schedule = verdict_cli.json("schedule", "show")["schedule"]
    assert [each["limits"]["max_cost"] for each in (schedule["pipeline"], *schedule["morePipelines"])] == [
        1,
        0.1,
    ]


def test_only_a_scheduled_judge_may_wait_for_the_score_in_its_filter(verdict_cli):
    judge = "pipeline", "--judge-provider", "fake", "--where", "score.helpful!=true"
    assert "No score is named 'helpful'" in verdict_cli(*judge, "--schedule").output
    step = verdict_cli.json("service", "--once")["evaluation"]
    assert (step["status"], "waits for a score" in step["summary"]) == ("skipped", True)
    assert "No score is named 'helpful'" in verdict_cli(*judge, exit_code=2).output


@pytest.mark.parametrize(("unit", "judged"), [("call", 4), ("conversation", 2)])
def test_what_an_evaluators_filter_leaves_out_is_not_waiting_for_it(verdict_cli, unit, judged):
    def counts():
        (rates,) = verdict_cli.json("pass-rates", "--json")["evaluators"]
        return {(each["passed"], each["missing"]) for each in rates["dimensions"] if each["passed"]}

    verdict_cli(
        "pipeline",
        "--judge-provider",
        "fake",
        "--unit",
        unit,
        "--name",
        "own",
        "--where",
        "environment=e0",
        "--limit",
        1,
    )
    assert counts() == {(1, judged - 1)}
    verdict_cli("pipeline", "--evaluator", "own", "--limit", 9)
    assert counts() == {(judged, 0)}
    assert "where environment=e0" in verdict_cli("pass-rates").stdout
    verdict_cli("pipeline", "--evaluator", "own", "--where", "environment=e1", "--limit", 1)
    assert counts() == {(judged + 1, unit == "call")}
