import json
from datetime import UTC, datetime, timedelta

import pytest

START = datetime(2026, 11, 2, tzinfo=UTC)
CHANGE = 700


@pytest.fixture
def backtest(verdict_cli, storage_url, tmp_path):
    """A call every two minutes. From the 700th, release r2 fails in a third of the calls of one step."""
    records = [
        {
            "trace_id": f"t{number}",
            "started_at": (START + timedelta(minutes=2 * number)).isoformat(),
            "request_model": "gpt-4o",
            "latency_ms": 500 + number % 7,
            "tags": {
                "step": "answer" if number % 2 else "route",
                "release": "r1" if number < CHANGE else "r2",
            },
            **(
                {"error": "boom"}
                if number >= CHANGE and number % 6 == 1
                else {"response_redacted": "Here it is."}
            ),
        }
        for number in range(1000)
    ]
    stray = records[0] | {"trace_id": "stray", "started_at": "2999-01-01T00:00:00Z"}
    path = tmp_path / "calls.jsonl"
    path.write_text("\n".join(map(json.dumps, [*records, stray])))
    verdict_cli("import", "file", path, "--format", "verdict", "--storage", storage_url)
    return "monitor", "backtest", "--storage", storage_url


def test_a_backtest_tells_what_a_monitor_would_have_said(verdict_cli, backtest, storage_url):
    result = verdict_cli.json(*backtest, "--json")
    (incident,) = result["incidents"]
    assert (incident["metric"], incident["severity"], incident["state"]) == (
        "provider_error",
        "alert",
        "open",
    )
    assert "2026-11-02T23:20" < incident["opened_at"] < "2026-11-03T03:00"
    assert "within step=answer. Release r2 first appeared then." in incident["explanation"]["summary"]
    assert result["alerts_per_week"] == pytest.approx(7 / (1000 / 1440), rel=0.02)
    assert 0 < result["detectable"]["provider_error"] < 0.1
    assert result["detectable"]["truncated"] is None
    assert verdict_cli.json("monitor", "list", "--storage", storage_url, "--json") == []

    assert "1 alert and 0 notes in 500 calls" in verdict_cli(*backtest).stdout
    for flags in (["--where", "tags.step=route"], ["--minimum-effect", "0.5"], ["--reference-ratio", "0.99"]):
        assert verdict_cli.json(*backtest, *flags, "--json")["incidents"] == []
    assert "nothing to replay" in verdict_cli(*backtest, "--tenant-id", "other", exit_code=2).output


def test_too_short_a_history_gives_no_false_alarm_rate(verdict_cli, backtest):
    few = *backtest, "--where", "started_at<2026-11-02T00:40:00Z"
    result = verdict_cli.json(*few, "--json")
    assert (result["calls"] > 0, result["alerts_per_week"]) == (True, None)
    assert "Alerts a week: unknown." in verdict_cli(*few).stdout
