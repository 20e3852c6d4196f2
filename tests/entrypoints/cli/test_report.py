import csv
import json

import pytest


@pytest.fixture
def report(verdict_cli, sqlite_url, tmp_path):
    table = tmp_path / "calls.csv"
    table.write_text(
        "timestamp,model,prompt,cost,service_name\n"
        "2020-01-01T10:00Z,small,private words,0.00001,chat\n"
        "2020-01-03T10:00Z,small,private words,,chat\n"
        "2020-01-03T11:00Z,large,private words,,\n"
    )
    verdict_cli("import", "file", table, "--format", "table", "--storage", sqlite_url)
    return lambda *flags: verdict_cli("report", "--storage", sqlite_url, *flags).stdout


def test_each_format_holds_the_aggregates_and_no_text(report):
    text, table, page = (report("--period", "all", "--format", kind) for kind in ("text", "csv", "html"))
    assert "3 calls, failures unknown, tokens unknown, $0.0000100 for 1 priced call" in text
    rows = csv.DictReader(table.splitlines())
    assert [(row["application"], row["attributed"], row["cost_usd"], row["period_end"]) for row in rows] == [
        ("chat", "true", "0.00001", "2020-01-03"),
        ("Unattributed", "false", "", "2020-01-03"),
    ]
    assert "Unattributed" in page and "href=" not in page and "<script" not in page
    assert "private" not in text + table + page + report("--period", "all", "--json")


def test_a_period_without_calls_names_the_next_step(report):
    assert "--period all" in report()


def test_a_rare_dear_model_is_in_every_format(verdict_cli, sqlite_url, tmp_path):
    rows = [f"2020-01-01T10:{n:02}Z,m{model},0.001" for model in range(20) for n in range(10)]
    table = tmp_path / "calls.csv"
    table.write_text("\n".join(["timestamp,model,cost", *rows, "2020-01-02T10:00Z,dearest,50"]))
    verdict_cli("import", "file", table, "--storage", sqlite_url)
    for kind, said in (("text", "/ dearest"), ("csv", "dearest ($50.0); m"), ("html", ">dearest<")):
        assert (
            said in verdict_cli("report", "--storage", sqlite_url, "--period", "all", "--format", kind).stdout
        )


def test_groups_in_every_format(verdict_cli, sqlite_url, tmp_path):
    calls = [
        ("=acme", 2, "01"),
        ("=acme", None, "02"),
        ("zeta", 5, "02"),
        ("free", None, "02"),
        ("late", 9, "03"),
    ]
    records = [
        {
            "trace_id": f"t{n}",
            "started_at": f"2020-01-{day}T23:59:59Z",
            "cost_usd": cost,
            "tags": {"customer": name},
        }
        for n, (name, cost, day) in enumerate(calls)
    ]
    records.append({"name": "tone", "value": "=warm", "trace_id": "t0"})
    lines = tmp_path / "calls.jsonl"
    lines.write_text("\n".join(map(json.dumps, records)))
    verdict_cli("import", "file", lines, "--format", "verdict", "--storage", sqlite_url)
    command = ("report", "--storage", sqlite_url, "--by", "tags.customer")
    ranged = (*command, "--since", "1 Jan 2020", "--until", "2020-01-02")

    expected = [
        ({"tags.customer": "zeta"}, 1, 5),
        ({"tags.customer": "=acme"}, 2, 2),
        ({"tags.customer": "free"}, 1, None),
    ]
    for flags in ranged, (*command, "--where", "started_at<2020-01-03"):
        groups = verdict_cli.json(*flags, "--json")["groups"]
        assert [(each["key"], each["calls"], each["cost_usd"]) for each in groups] == expected
    rows = csv.DictReader(verdict_cli(*ranged, "--format", "csv").stdout.splitlines())
    assert [[row[name] for name in ("tags.customer", "cost_usd", "score_tone")] for row in rows] == [
        ["zeta", "5.0", ""],
        ["'=acme", "2.0", "'=warm (1)"],
        ["free", "", ""],
    ]
    assert "free   1 call, failures unknown, tokens unknown, cost unknown" in verdict_cli(*ranged).stdout
    page = verdict_cli(*ranged, "--format", "html").stdout
    assert "3 groups" in page and "=warm" in page and "href=" not in page
    assert "not both" in verdict_cli(*ranged, "--period", "7", exit_code=2).stderr
