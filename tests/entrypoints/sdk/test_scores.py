"""`verdict.score`, to a store and through a spool."""

import numpy as np

import verdict


def said(scores):
    return {each["name"]: each for each in scores}


def test_a_score_without_an_id_is_for_the_open_run_or_request(sqlite_url, verdict_cli, gpt):
    verdict.score("before_init", True, trace_id="t1")
    verdict.init(storage=sqlite_url)
    with verdict.span("support") as outer, verdict.span("answer"):
        verdict.score("helpful", np.False_, comment="Mail ada@example.com")
        gpt.chat.completions.create(model="gpt-4o", messages=[{"role": "user", "content": "Hi"}])
    with verdict.agent_run(name="helper"):
        verdict.score("steps", np.float32(2.5))
    verdict.shutdown()

    scores = said(verdict_cli.export("scores", sqlite_url))
    assert scores.keys() == {"helpful", "steps"}
    assert scores["helpful"]["value"] is False and scores["helpful"]["comment"] == "Mail <EMAIL>"
    assert scores["helpful"]["request_id"] == outer.span_id
    assert scores["steps"]["run_id"] == verdict_cli.export("runs", sqlite_url)[0]["run_id"]
    assert len(verdict_cli.export("traces", sqlite_url, "--where", "score.helpful=false")) == 1


def test_a_bad_score_is_a_warning_and_costs_only_itself(sqlite_url, verdict_cli, caplog):
    verdict.init(storage=sqlite_url, capture_content=False)
    verdict.score("helpful", True, trace_id="t1", comment="Private")
    verdict.score("helpful", "very", trace_id="t2")
    verdict.score("rating", float("nan"), trace_id="t1")
    verdict.score("rating", 3)
    verdict.score("rating", 4, session_id=7)
    verdict.shutdown()

    for cause in ("is a category, and the score 'helpful' is a flag", "NaN", "No request or run is open"):
        assert cause in caplog.text
    kept = [(each["value"], each["comment"]) for each in verdict_cli.export("scores", sqlite_url)]
    assert sorted(kept) == [(True, None), (4, None)]


def test_a_score_travels_through_the_spool_redacted(sqlite_url, verdict_cli, tmp_path):
    verdict.init(transport="file", spool_directory=tmp_path / "spool")
    verdict.score("rating", 2, session_id="s1", comment="Mail ada@example.com")
    verdict.shutdown()

    assert b"ada@" not in b"".join(each.read_bytes() for each in (tmp_path / "spool").glob("verdict-*"))
    verdict_cli("import", "agent-file", tmp_path / "spool", "--storage", sqlite_url)
    assert [each["value"] for each in verdict_cli.export("scores", sqlite_url)] == [2]
