"""What any release stored opens, whole, in this one."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.docs.pages import PROJECT
from tests.release.changelog import RELEASES
from tests.release.kept import DATA, KINDS, SCOPE, TEAM, calls, cluster, export, import_sources, readings, run
from tests.support.postgres import run_script
from tests.support.providers import Answer, ProviderServer
from tests.support.records import TENANT
from tests.support.webhook import Webhook
from verdict.domain.traces.filters import Filter
from verdict.entrypoints.cli.running import with_services

_SCHEMA = {
    "sqlite": "SELECT name, sql FROM sqlite_master WHERE name NOT LIKE 'sqlite_stat%'",
    "postgres": """
        SELECT table_name, concat_ws(' ', column_name, data_type, is_nullable, column_default)
        FROM information_schema.columns WHERE table_schema = current_schema()
        UNION SELECT indexname, replace(indexdef, schemaname, '') FROM pg_indexes WHERE schemaname = current_schema()
    """,
}


FIRST, *LATER = RELEASES


@pytest.fixture(params=[FIRST, *LATER])
def release(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return DATA / request.param


# For what the migrations from that release must do.
of_the_first_release = pytest.mark.parametrize("release", [FIRST], indirect=True)


@pytest.fixture
def dialect(storage_url):
    return "sqlite" if storage_url.startswith("sqlite") else "postgres"


@pytest.fixture
def old(release, storage_url, dialect, tmp_path):
    """A copy of the release's store."""
    if dialect == "sqlite":
        (tmp_path / "verdict.db").write_bytes(unpacked(release / "sqlite.db.gz"))
    else:
        run_script(storage_url, unpacked(release / "postgres.sql.gz").decode())
    return storage_url


def unpacked(path):
    return gzip.decompress(path.read_bytes())


def as_before(now, before):
    """`now` without the fields that have been added since."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {name: as_before(now[name], before[name]) for name in before if name in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return now


def exported(release, kind):
    """Without what the store's cluster registry said of each."""
    records = map(json.loads, unpacked(release / f"{kind}.jsonl.gz").splitlines())
    return [{name: each[name] for name in each.keys() - {"cluster_id", "registry_label"}} for each in records]


def test_this_release_has_its_data():
    assert (DATA / PROJECT["version"]).is_dir(), "Run: make release-data"


def test_a_store_reads_as_it_did(old, release, dialect):
    before = json.loads(unpacked(release / f"{dialect}.json.gz"))
    assert all(before.values())
    # The first release's pooled windows became the normal range.
    before["monitor"]["policy"]["settings"]["sequential_method"] = "normal_range_v1"
    now = readings(old)
    # The release exported scores in no fixed order.
    for each in (now, before) if "team" in before else ():
        each["team"]["scores"].sort(key=lambda score: json.dumps(score, sort_keys=True))
    assert as_before(now, before) == before


def test_a_migrated_store_has_the_tables_of_a_new_one(old, dialect, tmp_path):
    async def schema(store):
        async with store.database.read() as tx:
            return set(map(tuple, await tx.fetch(_SCHEMA[dialect])))

    migrated = with_services(old, schema)
    if dialect == "sqlite":
        new = str(tmp_path / "new.db")
    else:
        new, name = old, old.rpartition("=")[2]
        run_script(old, f"DROP SCHEMA {name} CASCADE; CREATE SCHEMA {name}")
    assert migrated == with_services(new, schema, create=True), "Add a migration. Never edit a released one"


def test_work_carries_on_in_a_store(old, release):
    run(old, "import", "file", calls(range(325, 350), failing=2))
    with Webhook() as hook:
        steps = json.loads(run(old, "service", "--once", *SCOPE, env={"VERDICT_WEBHOOK_URL": hook.url}))
    status = json.loads(run(old, "monitor", "status", "--json", *SCOPE))
    (incident,) = status["incidents"]
    looks = json.loads(unpacked(release / "sqlite.json.gz"))["monitor"]["looks"] + 1
    assert (status["looks"], status["filling"], incident["state"]) == (looks, 0, "open")
    assert [each["notification"].get("incident_id") for each in hook.taken()] == [
        incident["incident_id"],
        None,
    ]
    assert steps["evaluation"]["counts"]["clustered"] == 25
    assert cluster(old, "validate")["passed"]
    (newest,) = export(old, "traces", "--where", "trace_id=t349", *SCOPE)
    assert newest["registry_label"]["display_name"] == "Billing"


def test_what_a_store_has_imported_is_not_imported_twice(old, release):
    before = {kind: export(old, kind) for kind in KINDS}
    import_sources(old, release)
    run(old, "import", "agent-file", release / "spool")
    run(old, "import", "file", calls(range(200), failing=25))
    # The first release did not keep the telemetry's one span that is no call, nor each call's place.
    counts = {kind: len(before[kind]) + (kind == "spans" and release.name == FIRST) for kind in KINDS}
    assert {kind: len(export(old, kind)) for kind in KINDS} == counts
    place = dict.fromkeys(("request_id", "step", "parent_span_id"))
    assert [each | place for each in export(old, "traces")] == [each | place for each in before["traces"]]


def test_a_store_can_be_emptied(old):
    run(old, "prune", "--before", "2200-01-01", *SCOPE)
    assert [export(old, kind) for kind in KINDS] == [[]] * len(KINDS)
    assert export(old, "traces", "--tenant-id", "other")


def test_a_spool_segment_imports_whole(release, storage_url):
    counts = json.loads(run(storage_url, "import", "agent-file", release / "spool"))
    assert counts["seen"] == counts["stored"]
    for kind, key in (("traces", "trace_id"), ("runs", "run_id"), ("spans", "span_id")):
        (now,) = export(storage_url, kind)
        (before,) = (each for each in exported(release, kind) if each[key] == now[key])
        assert as_before(now, before) == before


def test_an_export_imports_whole(release, storage_url):
    for kind in KINDS:
        run(storage_url, "import", "file", release / f"{kind}.jsonl.gz", "--format", "verdict")
        before = exported(release, kind)
        assert before and as_before(export(storage_url, kind), before) == before


@pytest.mark.parametrize("release", LATER, indirect=True)
def test_an_export_of_scores_imports_whole(release, storage_url):
    run(storage_url, "import", "file", release / "scores.jsonl.gz", "--format", "verdict", *TEAM)
    before = exported(release, "scores")
    assert before and as_before(export(storage_url, "scores", *TEAM), before) == before


@pytest.mark.parametrize("release", LATER, indirect=True)
def test_cohorts_and_replays_carry_on_in_a_store(old):
    run(old, "import", "file", calls(range(350, 400), failing=25), *TEAM)
    run(old, "monitor", "run", *TEAM)
    status = json.loads(run(old, "monitor", "status", "--name", "cohorts", "--json", *TEAM))
    assert (status["looks"], status["filling"]) == (2, 30)
    with ProviderServer(Answer("Delivered")) as server:
        flags = "--dataset", "parcels", "--model", "gpt-4.1", "--base-url", server.url, "--yes", "--json"
        assert json.loads(run(old, "replay", *flags, *TEAM, env={"OPENAI_API_KEY": "dummy"}))["pairs"] == 5


@pytest.fixture
def alter(old, dialect, tmp_path):
    """Runs SQL in the release's store before it is migrated."""

    def alter(script):
        if dialect == "postgres":
            return run_script(old, script)
        with closing(sqlite3.connect(tmp_path / "verdict.db")) as connection:
            return connection.executescript(script)

    return alter


@of_the_first_release
def test_traces_lost_to_the_account_or_the_token_limit_are_judged_again(old, alter, release):
    first, second, third, fourth = [each["trace_id"] for each in exported(release, "judgments")][:4]
    errors = {first: "400 API key not valid", second: "Your credit balance is too low", third: "Too long"}
    cut = json.dumps(
        [{"name": "safety", "verdict": "unclear", "reasoning": "reply was cut off at its token limit"}]
    )
    again = """
        UPDATE repeated SET judgment_id = judgment_id || 'x', created_at = created_at + 1;
        INSERT INTO judgments SELECT * FROM repeated;
    """
    alter(
        f"UPDATE judgments SET dimensions = '{cut}' WHERE trace_id = '{fourth}';"
        + "".join(
            f"""
            UPDATE judgments SET status = 'error', dimensions = '[]', error = '{error}' WHERE trace_id = '{trace_id}';
            CREATE TABLE repeated AS SELECT * FROM judgments WHERE trace_id = '{trace_id}';
            {again * 2}
            DROP TABLE repeated;
            """
            for trace_id, error in errors.items()
        )
    )
    fingerprint = export(old, "judgments")[0]["evaluator_fingerprint"]
    asked = TENANT, fingerprint, Filter(), 3, 10, [*errors, fourth]
    assert set(with_services(old, lambda store: store.score_repository.pending(*asked))) == {
        first,
        second,
        fourth,
    }


@of_the_first_release
def test_a_scheduled_judge_runs_on_and_earlier_labels_keep_to_their_wording(old, alter):
    judge = '{"judge":{"provider":"fake","temperature":0.0,"max_tokens":1024,"max_retries":4},"limits":{"limit":2}}'
    alter(f"""UPDATE service_states SET state = REPLACE(state, '"pipeline":null', '"pipeline":{judge}')""")
    Path("reworded.toml").write_text(
        'name = "default"\nversion = "1"\n[[dimensions]]\nname = "completeness"\ndescription = "It is long."'
    )
    run(old, "pipeline", "--judge-provider", "fake", "--rubric", "reworded.toml", "--limit", 1, *SCOPE)
    assert json.loads(run(old, "service", "--once", *SCOPE))["evaluation"]["counts"]["judged"] == 2
    saved = json.loads(run(old, "schedule", "show", *SCOPE))["schedule"]["pipeline"]["judge"]
    assert saved["max_tokens"] is None

    def labels(judgment):
        found = run(old, "calibrate", "--json", "--evaluator", judgment["evaluator_fingerprint"], *SCOPE)
        return sum(each["labels"] for each in json.loads(found)["dimensions"])

    judges = {
        (each["evaluator_provider"], len(each["dimensions"])): each for each in export(old, "judgments")
    }
    assert labels(judges["openai", 5]) == labels(judges["fake", 5]) > labels(judges["fake", 1]) == 0


@of_the_first_release
def test_a_stores_verdicts_and_labels_are_scores(old, alter):
    counted = "SELECT COUNT(*) FROM {} WHERE tenant_id = '{}' AND verdict IN ('pass', 'fail')"
    verdicts, labels = counted.format("verdicts", TENANT), counted.format("labels", TENANT)
    alter(f"CREATE TABLE decided AS SELECT ({verdicts}) AS verdicts, ({labels}) AS labels")

    async def decided(store):
        async with store.database.read() as tx:
            return list((await tx.fetch("SELECT * FROM decided"))[0])

    sources = [each["source"] for each in export(old, "scores", *SCOPE) if "trace_id" in each]

    labels = sum(source.startswith("label:") for source in sources)
    assert labels and with_services(old, decided) == [len(sources) - labels, labels]


@of_the_first_release
def test_a_stores_calls_get_their_request_and_step(old):
    traces, (span,) = export(old, "traces"), export(old, "spans")
    in_turns = {
        event["trace_id"]: (turn["turn_id"], each["agent_name"])
        for each in export(old, "runs")
        for turn in each["turns"]
        for event in turn["events"]
        if event.get("trace_id")
    }
    (in_span,) = (each["trace_id"] for each in traces if each["parent_span_id"] == span["span_id"])
    places = {each["trace_id"]: (each["request_id"], each["step"]) for each in traces}
    assert places == dict.fromkeys(places, (None, None)) | in_turns | {in_span: (span["span_id"], "search")}
    assert {step for _, step in places.values()} == {None, "search", "claude-code", "span 1"}
    assert span["request_id"] == span["span_id"]
