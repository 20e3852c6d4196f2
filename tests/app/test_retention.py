import asyncio
import json
import random
import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from tests.support.clusters import fit, fit_and_activate
from tests.support.judges import Scripted, pipeline
from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from tests.support.store_files import readable
from verdict.adapters.sql.retention import deletions, scrubbing
from verdict.adapters.sql.retention import repository as retention
from verdict.domain.drift.policy import MonitorSettings
from verdict.domain.errors import InputError
from verdict.domain.replay.model import Pair, Replay
from verdict.domain.scores.model import DimensionScore, Judgment
from verdict.domain.scores.score import Score
from verdict.domain.traces.model import SpanRecord
from verdict.domain.traces.retention import Deleted, DeletionPreview, Scrub
from verdict.domain.values import Verdict, utc_now
from verdict.entrypoints.services import open_store

CUTOFF = START + timedelta(minutes=90)
LATER = START + timedelta(days=1)


@pytest.fixture
def keeper(store):
    return store.retention


def span(span_id, trace_id=None, started_at=START):
    return SpanRecord(span_id, "work", trace_id, started_at=started_at, tenant_id=TENANT)


def judged(trace_id, reasoning=""):
    scores = [DimensionScore("relevance", Verdict.PASS, reasoning)]
    return Judgment(trace_id=trace_id, dimensions=scores, evaluator_fingerprint="f" * 64, tenant_id=TENANT)


def call(trace_id):
    return event("model_call", trace_id=trace_id)


async def column(store, sql):
    async with store.database.read() as tx:
        return sorted(row[0] for row in await tx.fetch(sql))


async def span_links(store):
    return {
        each.span_id: each.trace_id
        async for batch in store.trace_repository.stream_spans(TENANT)
        for each in batch
    }


async def turns_by_run(store):
    bundles = store.run_repository.stream(TENANT)
    return {each.run.run_id: [kept.turn_id for kept in each.turns] async for each in bundles}


@pytest.mark.parametrize("method", ["prune", "prune_atomically"])
async def test_prune_keeps_the_spans_that_a_retained_trace_needs(store, ingest, keeper, method):
    await ingest.store(
        [
            trace(0, parent_span_id="shared"),
            trace(1, parent_span_id="parent-of-old"),
            trace(90, parent_span_id="shared"),
            trace(0, tenant_id="other"),
            judged("t0"),
            span("shared", "t0"),
            span("parent-of-old"),
            span("old-standalone"),
            span("new-standalone", started_at=CUTOFF),
            span("linked-to-old", "t1", LATER),
            span("linked-to-new", "t90"),
        ]
    )
    assert await getattr(keeper, method)(TENANT, CUTOFF) == Deleted(traces=2, judgments=1, spans=3, scores=1)
    assert await span_links(store) == {"shared": None, "new-standalone": None, "linked-to-new": "t90"}
    assert await column(store, "SELECT tenant_id || trace_id FROM traces") == ["acmet90", "othert0"]
    assert not await getattr(keeper, method)(TENANT, CUTOFF)


async def test_a_shared_parent_span_goes_with_its_last_trace(store, ingest, keeper):
    await ingest.store([trace(0, parent_span_id="s"), trace(1, parent_span_id="s"), span("s", "t0")])
    await keeper.delete_trace(TENANT, "t0")
    assert await span_links(store) == {"s": None}
    await keeper.delete_trace(TENANT, "t1")
    assert await span_links(store) == {}


async def test_prune_takes_expired_turns_and_then_expired_runs(store, ingest, keeper):
    broken = event("tool_result", "failed")
    still_busy = run(turn(broken, ended_at=None), run_id="busy", status="unknown")
    await ingest.store(
        [
            run(turn(broken), turn(), run_id="old"),
            run(turn(broken), turn(), turn(), run_id="straddles"),
            run(turn(), run_id="abandoned", status="unknown"),
            replace(still_busy, events=(replace(still_busy.events[0], occurred_at=LATER),)),
            run(turn(), run_id="new", started_at=LATER),
        ]
    )
    assert (await keeper.preview_prune(TENANT, CUTOFF)).runs == 3
    assert await keeper.prune(TENANT, CUTOFF) == Deleted(runs=2, turns=5)
    assert await turns_by_run(store) == {"straddles": ["u2"], "busy": ["u0"], "new": ["u0"]}
    assert (await store.runs.run(TENANT, "straddles")).row.analysis.findings == ()
    assert len(await column(store, "SELECT source_session_id FROM source_sessions")) == 3


async def test_an_atomic_prune_that_fails_deletes_nothing(store, ingest, keeper, monkeypatch):
    async def fail(*_, **__):
        raise LookupError

    await ingest.store([trace(0), span("s"), run(turn())])
    monkeypatch.setattr(deletions, "delete_expired_evidence", fail)
    with pytest.raises(LookupError):
        await keeper.prune_atomically(TENANT, CUTOFF)
    assert await store.explore.count(TENANT) == 1
    assert await span_links(store) == {"s": None}


async def test_a_persons_turns_go_and_other_peoples_stay(store, ingest, keeper):
    def of(number, user, run_id):
        return trace(number, user_id_hash=user, session_id="c", tags={"verdict.agent_run_id": run_id})

    await ingest.store(
        [
            *(of(0, "ann", "hers"), of(1, "ann", "mixed"), of(2, "bob", "mixed"), of(3, "bob", "his-child")),
            judged("t0"),
            run(turn(call("t0")), turn(), run_id="hers"),
            run(turn(), run_id="child", parent_run_id="hers"),
            run(turn(), run_id="grandchild", parent_run_id="child"),
            run(turn(call("t3")), run_id="his-child", parent_run_id="hers"),
            run(turn(call("t1")), turn(call("t2")), run_id="mixed"),
        ]
    )
    preview = await keeper.preview_delete(TENANT, "user_id_hash=ann")
    assert preview == DeletionPreview(2, 1, 1, 2, START, START + timedelta(minutes=1), scores=1)
    assert await keeper.delete(TENANT, "user_id_hash=ann") == Deleted(
        traces=2, judgments=1, runs=3, turns=5, scores=1
    )
    assert await turns_by_run(store) == {"his-child": ["u0"], "mixed": ["u1"]}


async def test_a_conversation_without_calls_can_be_deleted(store, ingest, keeper):
    await ingest.store([run(turn(), run_id=name, session_id=name) for name in ("a", "b", "c")])
    await ingest.store([run(turn(), run_id="a", session_id="a", tenant_id="other")])
    assert (await keeper.preview_delete(TENANT, "session_id=a")).runs == 1
    assert await keeper.delete(TENANT, "session_id=a") == Deleted(runs=1, turns=1)
    assert not await keeper.delete(TENANT, "session_id=b provider=openai")
    assert await keeper.delete(TENANT, "agent_run_id=c") == Deleted(runs=1, turns=1)
    assert await column(store, "SELECT tenant_id || run_id FROM agent_runs") == ["acmeb", "othera"]


async def test_a_run_without_calls_keeps_other_users_turns(store, ingest, keeper):
    def by(user, *events):
        return turn(*events, user_id_hash=user)

    await ingest.store(
        [
            trace(0, user_id_hash="ann", session_id="both"),
            trace(1, user_id_hash="ann", session_id="hers"),
            run(by("ann", call("t0")), by("bob"), by("ann"), run_id="shared", session_id="both"),
            run(by("bob"), run_id="his-child", parent_run_id="unnamed-in-hers"),
            run(turn(), run_id="unnamed-in-both", session_id="both"),
            run(turn(), run_id="unnamed-in-hers", session_id="hers"),
        ]
    )
    await keeper.delete(TENANT, "user_id_hash=ann")
    assert await turns_by_run(store) == {"shared": ["u1"], "his-child": ["u0"], "unnamed-in-both": ["u0"]}


async def test_a_request_that_served_several_users_goes_with_the_last(store, ingest, keeper):
    def of(span_id, user):
        return replace(span(span_id), request_id="batch", user_id_hash=user)

    await ingest.store(
        [
            *(
                of("batch", "ann"),
                of("setup", None),
                of("hers", "ann"),
                of("his", "bob"),
                of("his-too", "bob"),
            ),
            trace(0, user_id_hash="ann", parent_span_id="hers"),
            trace(1, user_id_hash="bob", parent_span_id="his"),
            replace(of("hers", "ann"), tenant_id="other"),
        ]
    )
    await keeper.delete(TENANT, "user_id_hash=ann")
    assert set(await span_links(store)) == {"batch", "setup", "his", "his-too"}
    await keeper.delete(TENANT, "trace_id=t1")
    assert await span_links(store) == {"batch": None, "setup": None}
    await keeper.delete(TENANT, "user_id_hash=ann")
    assert await column(store, "SELECT tenant_id FROM spans") == ["other"]


async def test_leaving_a_word_out_deletes_only_the_calls_without_it(store, ingest, keeper):
    await ingest.store(
        [trace(0, prompt_redacted="refund"), trace(1, prompt_redacted="late"), span("s"), run(turn())]
    )
    assert await keeper.delete(TENANT, "-refund") == Deleted(traces=1)
    assert await column(store, "SELECT trace_id FROM traces") == ["t0"]


async def test_a_judges_call_goes_only_if_it_quotes_what_went(store, ingest, keeper):
    def judging(number, **case):
        asked = [{"role": "user", "content": json.dumps(case)}]
        return trace(number, raw_messages=asked, tags={"verdict.workload": "judge"})

    long = "My knee has hurt since Tuesday,\nand the tablets from Dr Ruiz do nothing"
    await ingest.store(
        [
            trace(0, session_id="ann", prompt_redacted=long, response_redacted="Rest"),
            trace(1, session_id="ann", prompt_redacted="hi", response_redacted="Hello"),
            trace(2, session_id="bob", prompt_redacted="hi", response_redacted="Hello"),
            judging(3, context=f"[user] {long}", query="And now?", response="Wait"),
            judging(4, query="Advice?", response="Rest"),
            judging(5, query="hi", response="Hello"),
            judging(6, query="Where is the rest of my order?", response="On its way"),
        ]
    )
    assert await keeper.delete(TENANT, "session_id=ann") == Deleted(traces=2, judge_calls=2)
    assert await column(store, "SELECT trace_id FROM traces") == ["t2", "t5", "t6"]


async def test_an_incident_forgets_a_tag_value_that_only_the_deleted_calls_had(
    store, ingest, keeper, monkeypatch
):
    def calls(numbers, failing, **fields):
        return [trace(n, error=None if n % failing else "overloaded", **fields) for n in numbers]

    monitors = store.monitors
    await ingest.store(calls(range(250), 25, tags={"release": "good"}))
    preview = await monitors.policies.preview(TENANT, MonitorSettings(prospective_target=50))
    await monitors.policies.activate(TENANT, preview.policy.policy_id)
    for user, numbers in ("ann", range(250, 350)), ("bob", range(350, 450)):
        await ingest.store(calls(numbers, 2, user_id_hash=user, tags={"release": "zqprivate"}))
    await monitors.runner.run(TENANT)

    async def stored():
        return repr([await monitors.reads.status(TENANT), await monitors.reads.events(TENANT)])

    await keeper.delete(TENANT, "user_id_hash=ann")
    assert "Release zqprivate first appeared" in await stored()

    # The last of them goes while a run is under way, which has read the incident as it was.
    save, erased = store.monitor_repository.save, []

    async def save_late(*changes):
        erased.append(erased or await keeper.delete(TENANT, "user_id_hash=bob"))
        return await save(*changes)

    monkeypatch.setattr(store.monitor_repository, "save", save_late)
    await ingest.store(calls([450], 2, tags={"release": "good"}))
    await monitors.runner.run(TENANT)
    assert erased[0].traces == 100
    assert "Release (deleted) first appeared" in await stored() and "zqprivate" not in await stored()


async def test_a_clusters_name_loses_the_words_that_pruning_took(store, ingest, keeper):
    def asks(number, text):
        return trace(number, raw_messages=[{"role": "user", "content": f"{text} {number}"}])

    await ingest.store(asks(number, "zanzibar okapi diagnosis") for number in range(8))
    await ingest.store(asks(number, "parcel tracking lost") for number in range(100, 108))
    await fit(store, "semantic")
    await ingest.store([asks(200, "diagnosis"), replace(asks(0, "okapi"), tenant_id="other")])
    names = "SELECT display_name FROM cluster_identities"
    assert await column(store, names) == ["parcel tracking lost", "zanzibar okapi diagnosis"]
    await keeper.prune(TENANT, CUTOFF)
    assert await column(store, names) == ["diagnosis", "parcel tracking lost"]


@pytest.mark.parametrize("storage_url", ["postgres"], indirect=True)
async def test_postgres_says_when_an_older_read_could_keep_deleted_rows(store, ingest, keeper, monkeypatch):
    await ingest.store([trace(0)])
    async with store.database.read() as tx:
        await tx.fetch("SELECT 1")
        await keeper.delete(TENANT, "trace_id=t0")
        with monkeypatch.context() as impatient:
            impatient.setattr(scrubbing, "_POSTGRES_ATTEMPTS", 1)
            assert await keeper.scrub(compact=True) == Scrub.STORE_BUSY
    assert await keeper.scrub(compact=True) == Scrub.DONE


async def test_embeddings_and_assignments_go_with_their_traces(store, ingest, keeper):
    def asks(number):
        return trace(number, raw_messages=[{"role": "user", "content": f"Where is parcel number {number}?"}])

    await ingest.store(map(asks, range(12)))
    await fit(store, "semantic")
    counts = "SELECT COUNT(*) FROM message_embeddings UNION ALL SELECT COUNT(*) FROM cluster_assignments"
    assert await column(store, counts) == [12, 12]
    await keeper.delete(TENANT, "trace_id=t0|t1")
    assert await column(store, counts) == [10, 10]


@pytest.mark.parametrize("query", ["", "  "])
async def test_an_empty_filter_is_refused(keeper, query):
    with pytest.raises(InputError, match="everything"):
        await keeper.delete(TENANT, query)


async def test_totals_and_shared_text_stay_true_beside_a_live_writer(store, storage_url, keeper, monkeypatch):
    def chat(number, session):
        messages = [
            {"role": "system", "content": "Be kind"},
            {"role": "user", "content": f"{session} {number}"},
        ]
        return trace(number, session_id=session, raw_messages=messages, input_tokens=number)

    async def write():
        for number in range(100, 130):
            await other.ingest.store([chat(number, "stays")])

    monkeypatch.setattr(retention, "_KEYS_AT_ONCE", 7)
    await store.ingest.store(chat(number, "goes") for number in range(100))
    other = open_store(storage_url)
    deleted, _ = await asyncio.gather(keeper.delete(TENANT, "goes"), write())
    await other.close()

    explore = store.explore
    assert deleted.traces == 100
    assert [await explore.count(TENANT, query) for query in ("", "kind", "goes")] == [30, 30, 0]
    assert await column(store, "SELECT SUM(input_tokens) FROM daily_totals") == [sum(range(100, 130))]
    assert await column(store, "SELECT SUM(calls) FROM daily_latencies") == [30]
    assert await column(store, "SELECT COUNT(*) FROM messages") == [1 + 2 * 30]


@pytest.mark.parametrize("storage_url", ["sqlite"], indirect=True)
class TestSqliteFiles:
    @staticmethod
    def owners_in(folder):
        """The search index stores a word as what it adds to the one before, so markers differ at the front."""
        stored = b"".join(readable(path.read_bytes()) for path in folder.glob("verdict.db*"))
        return set(re.findall(rb"zq(goes|stays)", stored))

    async def test_deleted_text_is_in_no_file(self, ingest, keeper, tmp_path):
        chance = random.Random(1)

        def records(number):
            def text():
                return f"w{chance.getrandbits(24):x}zq{owner} " + "word " * chance.randrange(300)

            owner, run_id, trace_id = (
                chance.choice(["goes", "goes", "stays"]),
                f"{chance.random()}",
                f"t{number}",
            )
            tags = {"verdict.agent_run_id": run_id, "note": text()}
            yield trace(number, session_id=owner, prompt_redacted=text(), response_redacted=text(), tags=tags)
            yield judged(trace_id, text())
            yield replace(span(trace_id, trace_id), error=text())
            outcome = event("outcome", name=text(), value=True)
            yield run(turn(call(trace_id), outcome, user_request_redacted=text()), run_id=run_id)

        for start in range(0, 600, 100):
            await ingest.store(each for number in range(start, start + 100) for each in records(number))
        await keeper.delete(TENANT, "session_id=goes")
        assert self.owners_in(tmp_path) == {b"goes", b"stays"}
        assert await keeper.scrub() == Scrub.DONE
        assert self.owners_in(tmp_path) == {b"stays"}

    async def test_it_says_when_the_files_could_not_be_cleaned(self, ingest, keeper, tmp_path, monkeypatch):
        monkeypatch.setattr(scrubbing, "_CHECKPOINT_ATTEMPTS", 1)
        await ingest.store([trace(0, prompt_redacted="zqgoes")])
        with closing(sqlite3.connect(tmp_path / "verdict.db", isolation_level=None)) as reader:
            reader.executescript("BEGIN; SELECT * FROM traces")
            await keeper.delete(TENANT, "trace_id=t0")
            assert await keeper.scrub() == Scrub.STORE_BUSY
        assert await keeper.scrub(compact=False) == Scrub.NEEDS_COMPACTING
        assert await keeper.scrub() == Scrub.DONE
        assert self.owners_in(tmp_path) == set()

    async def test_a_large_file_is_rewritten_only_on_request(self, ingest, keeper, tmp_path, monkeypatch):
        def rewrites():
            with closing(sqlite3.connect(tmp_path / "verdict.db")) as connection:
                return connection.execute("PRAGMA schema_version").fetchone()[0]

        monkeypatch.setattr(scrubbing, "_QUICKLY_COMPACTED_BYTES", 1000)
        await ingest.store([trace(0)])
        before = rewrites()
        assert (await keeper.scrub(), rewrites()) == (Scrub.NEEDS_COMPACTING, before)
        assert (await keeper.scrub(compact=True), rewrites()) == (Scrub.DONE, before + 1)


async def test_a_request_without_calls_can_be_deleted(store, ingest, keeper):
    def of(request_id, span_id, user):
        return replace(span(span_id), request_id=request_id, user_id_hash=user)

    await ingest.store(
        [
            *(of("cached", *each) for each in [("cached", "ann"), ("his", "bob"), ("lookup", None)]),
            of("stays", "stays", "ann"),
            replace(of("cached", "cached", "ann"), tenant_id="other"),
            run(turn(), turn(), run_id="agent"),
        ]
    )
    assert not await keeper.delete(TENANT, "request_id=cached provider=openai")
    assert (await keeper.preview_delete(TENANT, "request_id=cached")).spans == 3
    assert await keeper.delete(TENANT, "request_id=cached") == Deleted(spans=3)
    assert await column(store, "SELECT tenant_id || span_id FROM spans") == ["acmestays", "othercached"]
    assert await keeper.delete(TENANT, "request_id=u0") == Deleted(turns=1)
    assert await turns_by_run(store) == {"agent": ["u1"]}


DELETIONS = {
    "prune": lambda store: store.retention.prune(TENANT, CUTOFF),
    "prune_atomically": lambda store: store.retention.prune_atomically(TENANT, CUTOFF),
    "delete": lambda store: store.retention.delete(TENANT, "trace_id=t0"),
    "delete_trace": lambda store: store.retention.delete_trace(TENANT, "t0"),
}


@pytest.mark.parametrize("deletion", [*DELETIONS, "dataset"])
async def test_nothing_is_deleted_without_its_audit_entry(store, ingest, deletion):
    delete = DELETIONS.get(deletion, lambda store: store.datasets.remove(TENANT, "kept"))
    await ingest.store([trace(0)])
    await store.datasets.add_traces(TENANT, "kept", ["t0"])
    async with store.database.write(TENANT) as tx:
        await tx.execute("ALTER TABLE audit_events RENAME TO elsewhere")
    with pytest.raises(Exception, match="audit_events"):
        await delete(store)
    # On Citus, the next test gets the same tables.
    async with store.database.write(TENANT) as tx:
        await tx.execute("ALTER TABLE elsewhere RENAME TO audit_events")
    assert (await store.explore.count(TENANT), len(await store.datasets.all(TENANT))) == (1, 1)


@pytest.mark.parametrize("deletion", DELETIONS)
async def test_a_judges_long_error_goes_with_the_call_that_it_quotes(store, ingest, deletion, monkeypatch):
    def quoting(response):
        raise ValueError(f"Cannot read {response}. " + "Please try again. " * 40)

    async def said():
        return repr([await store.judge_results.runs(TENANT), await store.scheduling.status(TENANT)])

    await ingest.store([trace(0, response_redacted="zqprivate")])
    failing = pipeline(store, Scripted(quoting))
    monkeypatch.setattr(store, "pipeline", lambda config: failing)
    await store.scheduler(print).run_pass(TENANT, forced=True)
    assert (await said()).count("zqprivate") == 2
    if deletion.startswith("prune"):
        # An error that is newer than the cutoff is still news.
        await DELETIONS[deletion](store)
        assert (await said()).count("zqprivate") == 2
        await getattr(store.retention, deletion)(TENANT, utc_now())
    else:
        await DELETIONS[deletion](store)
    assert "zqprivate" not in await said()


async def test_a_cluster_can_be_deleted_by_the_name_that_it_loses(store, ingest, keeper, monkeypatch):
    def asks(number, text):
        return trace(number, raw_messages=[{"role": "user", "content": f"{text} {number}"}])

    await ingest.store(asks(number, "zanzibar okapi diagnosis") for number in range(8))
    await ingest.store(asks(number, "parcel tracking lost") for number in range(100, 108))
    await fit_and_activate(store, "semantic")
    query = 'cluster="zanzibar okapi diagnosis"'
    with monkeypatch.context() as interrupted, pytest.raises(LookupError):
        interrupted.setattr(deletions, "delete_traces_and_evidence", AsyncMock(side_effect=LookupError))
        await keeper.delete(TENANT, query)
    assert (await keeper.delete(TENANT, query)).traces == 8
    assert "zanzibar" not in str(await column(store, "SELECT display_name FROM cluster_identities"))
    assert len(await column(store, "SELECT cluster_id FROM version_clusters WHERE centre IS NULL")) == 1
    assert await store.explore.count(TENANT) == await store.explore.count(TENANT, "parcel") == 8


async def test_a_replay_that_is_under_way_does_not_bring_back_an_erased_filter(store, keeper):
    replay, replays = (
        Replay(source="the filter session_id=zqprivate", original="a", candidate="b"),
        store.replay_repository,
    )
    await replays.add_replay(TENANT, replay, "key", [])
    await keeper.delete(TENANT, "session_id=zqprivate")
    replay.pairs = 5
    await replays.save(TENANT, replay, [])
    stored = await replays.replay(TENANT, replay.replay_id)
    assert (stored.source, stored.pairs) == ("a filter that was deleted", 5)


async def test_a_prunes_preview_counts_what_has_no_call(store, ingest, keeper):
    replay = Replay(source="a file", original="a", candidate="b", started_at=START)
    await store.replay_repository.add_replay(TENANT, replay, "key", [Pair(0, trace(0)), Pair(1, trace(1))])
    await ingest.store([Score("helpful", True, "never-stored", created_at=START)], TENANT)
    assert await keeper.preview_prune(TENANT, CUTOFF) == DeletionPreview(
        0, 0, 0, 0, None, None, scores=1, kept_calls=2
    )
    assert await keeper.prune(TENANT, CUTOFF) == Deleted(scores=1, kept_calls=2)
