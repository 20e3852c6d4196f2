"""Importing again, correcting and undoing an import, and recomputing what was derived."""

import json
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

import verdict
from tests.support.histories import Histories, reply, user
from tests.support.telemetry import chat, request, span
from verdict.adapters.importers.table import identity
from verdict.app.ingest import records as ingesting
from verdict.domain.traces.checks import check_trace
from verdict.domain.traces.model import Trace
from verdict.domain.values import LOCAL_TENANT, stable_id
from verdict.entrypoints.cli.running import with_services

MAPPED = ("--map", "prompt=q", "--map", "response=a", "--map", "cost_usd=usd", "--map", "error=fault")
NEW_YORK = ("--timezone", "America/New_York")
HEADER = "timestamp,logged,model,prompt_tokens,completion_tokens,q,a,usd,fault,good,ref"
LIST_PRICE = pytest.approx(0.0035)


def table(first=0, rows=6):
    lines = [
        f"2026-12-01 09:{n:02}:00,2026-12-02 10:{n:02}:00,gpt-4o,1000,100,Question {n},"
        + (",0.01,Timeout" if n == 0 else f"Answer {n},0.01,")
        + f",yes,ref-{n}"
        for n in range(first, first + rows)
    ]
    return "\n".join([HEADER, *lines])


class Store:
    def __init__(self, cli, url):
        self.cli, self.url = cli, url

    def run(self, *args, **options):
        return self.cli.json(*args, "--storage", self.url, **options)

    def add(self, content, *flags):
        text = content if isinstance(content, str) else json.dumps(content)
        return self.run("import", "file", "-", *flags, input=text)

    def undo(self, summary, *flags):
        return self.run("import", "undo", summary["import_id"], "--yes", "--json", *flags)["deleted"]

    def imports(self, *flags):
        return self.run("import", "list", "--json", *flags)["imports"]

    def export(self, kind="traces", *flags):
        return self.cli.export(kind, self.url, *flags)

    def column(self, name):
        return [each[name] for each in sorted(self.export(), key=lambda each: each["started_at"])]

    def total(self):
        return self.run("report", "--period", "all", "--json")["total"]


@pytest.fixture
def kept(verdict_cli, storage_url):
    return Store(verdict_cli, storage_url)


def test_a_table_imported_again_without_its_mapping_erases_nothing(kept):
    kept.add(table(), *MAPPED, "--map", "tags.ref=ref")
    before = kept.export()
    again = kept.add(table())
    assert (again["stored"], again["skip_reasons"]) == (0, {"already_stored": 6})
    assert kept.export() == before
    total = kept.total()
    assert (total["failed_calls"], total["cost_usd"], total["cost_estimated_calls"]) == (1, 0.06, 0)


def test_mappings_add_up_to_what_one_import_with_all_of_them_gives(kept, verdict_cli, tmp_path):
    for flag in MAPPED[1::2]:
        kept.add(table(), "--map", flag)
    whole = Store(verdict_cli, tmp_path / "whole.db")
    whole.add(table(), *MAPPED)
    assert kept.export() == whole.export()
    assert kept.total() == whole.total()


def test_a_corrected_mapping_takes_back_wrong_values(kept):
    kept.add(table(), "--map", "error=q")
    kept.add(table(), "--map", "error=fault", "--map", "prompt=q")
    assert kept.column("error") == ["Timeout", *[None] * 5]
    assert kept.total()["failed_calls"] == 1


@pytest.mark.parametrize(
    ("flags", "first"),
    [
        (NEW_YORK, "2026-12-01T14:00:00Z"),
        (("--map", "started_at=logged"), "2026-12-02T10:00:00Z"),
        (("--map", "trace_id=ref", "--map", "ended_at=logged", *NEW_YORK), "2026-12-01T14:00:00Z"),
    ],
)
@pytest.mark.parametrize("by_release", [False, True])
def test_a_table_read_in_another_way_corrects_its_calls(kept, monkeypatch, flags, first, by_release):
    with monkeypatch.context() as patch:
        if by_release:  # it kept no row keys
            patch.setattr(identity, "unit_key", lambda cells: None)
        kept.add(table(), "--map", "prompt=q", "--score", "good=good")
    ids = kept.column("trace_id")
    kept.add(table(), "--score", "good=good", *flags)
    assert (kept.column("trace_id"), kept.column("started_at")[0]) == (ids, first)
    assert kept.column("prompt_redacted")[5] == "Question 5"
    assert sorted(each["trace_id"] for each in kept.export("judgments")) == sorted(ids)
    assert kept.total()["calls"] == 6


def test_calls_that_the_release_imported_in_a_zone_are_found(kept):
    at = datetime(2026, 12, 1, 14, tzinfo=UTC)
    trace_id = stable_id("", json.dumps([["model", "m"], ["timestamp", str(at)]]) + str(at), 1)
    kept.add({"trace_id": trace_id, "started_at": at.isoformat()}, "--format", "verdict")
    for flags, hour in ((NEW_YORK, "14"), (("--timezone", "Europe/Paris"), "08")):
        kept.add("timestamp,model\n2026-12-01 09:00:00,m", *flags)
        assert (kept.column("trace_id"), kept.column("started_at")) == (
            [trace_id],
            [f"2026-12-01T{hour}:00:00Z"],
        )


def as_released(kept, times):
    """Stores the calls that the release made of rows with these times, and migrates them."""
    for at in times:
        trace_id = stable_id("", json.dumps([["model", "m"], ["timestamp", str(at)]]) + str(at), 1)
        call = {"trace_id": trace_id, "started_at": at.isoformat(), "tags": {"verdict.source": "table"}}
        kept.add(call, "--format", "verdict")

    async def migrate_again(store):
        async with store.database.write(LOCAL_TENANT) as tx:
            await tx.execute("DELETE FROM verdict_migrations WHERE name LIKE '%table_rows'")

    with_services(kept.url, migrate_again)


@pytest.mark.parametrize(("flags", "hour"), [((), 9), (NEW_YORK, 14)])
def test_calls_that_the_release_imported_in_a_wrong_zone_are_found(kept, flags, hour):
    in_nepal = ZoneInfo("Asia/Kathmandu")
    as_released(kept, [datetime(2026, 12, 1, 9, n, tzinfo=in_nepal).astimezone(UTC) for n in range(3)])
    ids = kept.column("trace_id")
    kept.add("\n".join(["timestamp,model", *(f"2026-12-01 09:0{n},m" for n in range(3))]), *flags)
    assert kept.column("trace_id") == ids
    assert kept.column("started_at") == [f"2026-12-01T{hour:02}:0{n}:00Z" for n in range(3)]


@pytest.mark.parametrize(("stored", "added"), [(1, 3), (3, 1), (3, 14)])
def test_an_hourly_jobs_new_rows_move_none_of_the_releases_calls(kept, stored, added):
    times = [datetime(2026, 12, 1, hour, tzinfo=UTC) for hour in range(stored + added)]
    as_released(kept, times[:stored])
    kept.add("\n".join(["timestamp,model", *(f"{at:%F %R},m" for at in times[stored:])]))
    assert list(map(datetime.fromisoformat, kept.column("started_at"))) == times


def test_lookalike_rows_stay_apart_when_the_zone_or_the_date_order_is_corrected(kept):
    hourly = "\n".join(["timestamp,model", *(f"01/02/2026 {hour}:00,m" for hour in [*range(10, 22), 10])])
    kept.add(hourly, "--date-order", "month-first")
    kept.add(hourly, "--date-order", "day-first", *NEW_YORK)
    start = datetime(2026, 2, 1, 15, tzinfo=UTC)
    expected = [start + timedelta(hours=hours) for hours in (0, *range(12))]
    assert list(map(datetime.fromisoformat, kept.column("started_at"))) == expected


def test_an_import_says_how_many_scores_it_added(kept):
    added = kept.add("timestamp,response,rating\n2026-12-01,Hi,4\n2026-12-02,Ho,2", "--score", "stars=rating")
    for command in ("list",), ("undo", added["import_id"], "--dry-run"):
        assert ", 2 scores" in kept.cli("import", *command, "--storage", kept.url).stdout


def test_scores_that_are_added_to_a_table_or_corrected_join_its_calls(kept):
    kept.add("timestamp,response\n2026-12-01,Hi\n2026-12-01,Hi")
    for first in ("pass", "fail"):
        kept.add(f"timestamp,response,ok\n2026-12-01,Hi,{first}\n2026-12-01,Hi,fail", "--score", "ok=ok")
    assert len(kept.export()) == 2
    assert [each["dimensions"][0]["verdict"] for each in kept.export("judgments")] == ["fail", "fail"]


def test_a_corrected_id_column_reaches_the_call_that_has_that_id(kept):
    kept.add({"trace_id": "ref-1", "started_at": "2026-12-01T09:01:00Z"}, "--format", "verdict")
    wrong = kept.add(table(1, 1), *MAPPED)
    kept.add(table(1, 1), *MAPPED, "--map", "trace_id=ref")
    kept.undo(wrong)
    assert (kept.column("trace_id"), kept.column("prompt_redacted")) == (["ref-1"], ["Question 1"])


def test_undated_rows_imported_for_another_day_are_other_calls(kept):
    for day in ("2026-12-01", "2026-12-02", "2026-12-02"):
        kept.add("model,prompt\nm,Hi", "--started-at", day)
    assert len(kept.export()) == 2


def test_a_poorer_span_or_export_erases_nothing(kept):
    rich = chat("Hi", "Hello", tokens=(9, 3), **{"user.id": "ada", "gen_ai.usage.cost": 0.5})
    kept.add(request(span(1, rich, failed=True)))
    (before,) = kept.export()
    assert before["error"] and before["user_id_hash"] and before["cost_usd"] == 0.5
    kept.add(request(span(1, chat())))
    kept.add({name: before[name] for name in ("trace_id", "started_at")}, "--format", "verdict")
    assert kept.export() == [before]


def test_an_estimate_follows_the_merged_tokens_and_never_replaces_a_reported_cost(kept, tmp_path):
    def add(columns, cells, *flags):
        kept.add(f"trace_id,timestamp,{columns}\nt,2026-12-01,{cells}", *flags)
        (call,) = kept.export()
        return call["cost_usd"], call["cost_source"], kept.total()["cost_estimated_calls"]

    (own := tmp_path / "prices.toml").write_text('["gpt-4o"]\ninput = 1000\noutput = 0\n')
    assert add("model", "gpt-4o") == (None, None, 0)
    assert add("input_tokens,output_tokens", "1000,100") == (LIST_PRICE, "estimated", 1)
    assert add("output_tokens", "0") == (pytest.approx(0.0025), "estimated", 1)
    whole = "model,input_tokens,output_tokens", "gpt-4o,1000,0"
    assert add(*whole, "--prices", own) == (1, "estimated_own_prices", 1)
    assert add(*whole) == (1, "estimated_own_prices", 1)
    assert add("cost", "0") == (0, None, 0)
    assert add(*whole, "--prices", own) == (0, None, 0)


def test_undoing_removes_what_that_import_added_and_nothing_else(kept):
    first = kept.add(table(), *MAPPED)
    second = kept.add(table(4), *MAPPED, "--score", "good=good")
    elsewhere = kept.add(table(), "--tenant-id", "other")
    listed = [(each["import_id"], each["source"], each["traces"]) for each in kept.imports()]
    assert listed == [(second["import_id"], "file", 4), (first["import_id"], "file", 6)]

    undo = "import", "undo", "--storage", kept.url
    assert "has no import" in kept.cli(*undo, elsewhere["import_id"], "--yes", exit_code=2).stderr
    kept.cli(*undo, second["import_id"], input="n\n", exit_code=1)
    assert "4 calls" in kept.cli(*undo, second["import_id"], "--dry-run").stdout
    assert len(kept.export()) == 10

    deleted = kept.undo(second)
    assert (deleted["traces"], deleted["judgments"]) == (4, 6)
    assert kept.column("prompt_redacted") == [f"Question {n}" for n in range(6)]
    assert (kept.total()["calls"], len(kept.export("traces", "--tenant-id", "other"))) == (6, 6)
    assert "undone on" in kept.cli("import", "list", "--storage", kept.url).stdout
    assert kept.undo(second)["traces"] == 0
    assert kept.add(table(4), *MAPPED)["stored"] == 4


def test_undone_telemetry_comes_back_whole_and_spans_of_other_imports_stay(kept):
    agent = span(1, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "a"}, end=9)
    tool = span(3, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "look"}, parent=1)
    spans = request(agent, span(2, chat("Hi", "Hello"), parent=1), tool)
    first = kept.add(spans)
    before = kept.export(), kept.export("runs")
    manual = {
        "span_id": "s",
        "name": "step",
        "started_at": "2026-12-01T09:00:00Z",
        "trace_id": before[0][0]["trace_id"],
    }
    second = kept.add(manual, "--format", "verdict")
    deleted = kept.undo(first)
    assert (deleted["traces"], deleted["runs"], deleted["spans"]) == (1, 1, 2)
    assert kept.undo(second)["spans"] == 1
    assert kept.export() == kept.export("runs") == kept.export("spans") == []
    kept.add(spans)
    assert (kept.export(), kept.export("runs")) == before


@pytest.mark.parametrize("undone", [0, 1])
def test_undoing_one_scan_of_a_growing_history_leaves_the_others_turns(kept, tmp_path, undone):
    histories = Histories(kept.cli, kept.url, tmp_path)
    said = [user("u1", "One"), reply("m1", "Yes"), user("u2", "Two"), reply("m2", "No")]
    scans = []
    for lines in (2, 4):
        histories.claude("s", *said[:lines])
        scans.append(histories.scan())
    before = histories.runs(), sorted(kept.column("trace_id"))
    assert kept.undo(scans[undone])["traces"] == 1
    (run,) = kept.export("runs")
    assert [turn["user_request_redacted"] for turn in run["turns"]] == [["Two"], ["One"]][undone]
    assert kept.undo(scans[1 - undone])["runs"] == 1
    histories.scan()
    assert (histories.runs(), sorted(kept.column("trace_id"))) == before


def test_a_history_read_again_without_content_keeps_its_text(kept, tmp_path):
    histories = Histories(kept.cli, kept.url, tmp_path)
    call = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "ls"}}
    histories.claude("s", user("u1", "One"), reply("m1", "Yes", call))
    histories.scan()
    before = kept.export(), kept.export("runs")
    assert histories.scan("--reread", "--no-capture-content")["stored"] == 0
    assert (kept.export(), kept.export("runs")) == before


def test_recomputing_corrects_checks_and_estimates_in_every_tenant(kept, monkeypatch, tmp_path):
    usage = {
        "started_at": "2026-12-01T09:00:00Z",
        "request_model": "gpt-4o",
        "input_tokens": 1000,
        "output_tokens": 100,
    }
    costs = [
        {},
        {"cost_usd": 7, "cost_source": "estimated"},
        {"cost_usd": 0.0035},
        {"cost_usd": 2},
        {"cost_usd": 3, "cost_source": "estimated_own_prices"},
    ]
    calls = [
        {
            **usage,
            **costs[n % 5],
            "trace_id": f"t{n}",
            "error": "Timeout",
            "tenant_id": "b" if n >= 110 else None,
        }
        for n in range(115)
    ]
    with monkeypatch.context() as older_rules:
        older_rules.setattr(ingesting, "estimated", lambda trace, prices: trace)
        older_rules.setattr(
            ingesting, "check_trace", lambda trace: replace(check_trace(trace), provider_error=False)
        )
        kept.add("\n".join(map(json.dumps, calls)), "--format", "verdict")
    assert kept.total()["failed_calls"] == 0

    assert kept.run("recompute", "--json") == {"traces": 115, "checks_changed": 115, "costs_changed": 69}
    assert kept.run("recompute", "--json") == {"traces": 115, "checks_changed": 0, "costs_changed": 0}
    total = kept.total()
    assert (total["calls"], total["failed_calls"], total["cost_estimated_calls"]) == (110, 110, 88)
    assert total["cost_usd"] == pytest.approx(22 * (3 * 0.0035 + 2 + 3))

    (own := tmp_path / "prices.toml").write_text('["gpt-4o"]\ninput = 1000\noutput = 0\n')
    assert kept.run("recompute", "--json", "--prices", own, "--tenant-id", "b")["traces"] == 5
    assert [each["cost_usd"] for each in kept.export("traces", "--tenant-id", "b")] == [1, 1, 1, 2, 1]


def test_the_storage_api_merges_unless_it_is_told_to_replace(storage_url):
    first = Trace("t", request_model="gpt-4o", input_tokens=1000, prompt_redacted="Hi", tags={"a": "1"})
    second = Trace("t", first.started_at, output_tokens=100, tags={"b": "2"})
    verdict.init(storage=storage_url, instrumentors=[])
    try:
        storage = verdict.get_client().storage
        storage.insert_trace(first)
        storage.insert_trace(second)
        both = storage.get_trace("t")
        assert (both.prompt_redacted, both.tags, both.cost_usd) == ("Hi", {"a": "1", "b": "2"}, LIST_PRICE)
        storage.insert_trace(replace(both, prompt_redacted=None), replace=True)
        assert storage.get_trace("t") == replace(both, prompt_redacted=None)
    finally:
        verdict.shutdown()
