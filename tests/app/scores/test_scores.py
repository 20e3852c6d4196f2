"""Scores in the store: their targets, their limits, what copies to them, and how they go."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from tests.support.records import START, TENANT, trace
from tests.support.runs import event, run, turn
from verdict.adapters.sql.scores import table
from verdict.adapters.sql.traces import repository
from verdict.app.drift.compare import CompareRequest
from verdict.domain.errors import InputError
from verdict.domain.ingest.records import Entry, Import, Outcome
from verdict.domain.scores.model import DimensionScore, Judgment, Label
from verdict.domain.scores.score import MAX_NAMES, Kind, Score
from verdict.domain.traces.filters import Filter
from verdict.domain.traces.model import AGENT_RUN_TAG, SpanRecord
from verdict.domain.values import Verdict, hash_user, utc_now


async def stored(store, tenant_id=TENANT):
    return [
        each async for batch in store.score_repository.stream_scores(tenant_id, Filter()) for each in batch
    ]


async def values(store):
    return {(each.name, each.target[1], each.value) for each in await stored(store)}


async def found(store, query):
    return sorted(row.trace.trace_id for row in (await store.explore.page(TENANT, query)).items)


async def summaries(store, query=""):
    return {each.key: (each.count, each.mean) for each in await store.scores.summaries(TENANT, query)}


TARGETS = [
    trace(0),
    trace(1, request_id="q1"),
    trace(2, request_id="q1", request_model="large"),
    trace(3, session_id="s1", user_id_hash=hash_user("ada")),
    trace(4, session_id="s1", user_id_hash=hash_user("bob")),
    trace(5, tags={AGENT_RUN_TAG: "r1"}),
    run(turn()),
]
SCORES = [
    Score("helpful", False, trace_id="t0", comment="Ask ada@example.com"),
    Score("rating", 2, request_id="q1"),
    Score("rating", 4.5, session_id="s1", comment="Slow about the parcel"),
    Score("topic", "billing", run_id="r1"),
]


@pytest.mark.parametrize("many", [10_000, 0], ids=["rare", "common"])
@pytest.mark.parametrize("batches", [(TARGETS, SCORES), (SCORES, TARGETS)], ids=["after", "before"])
async def test_a_score_reaches_the_calls_of_its_target_whichever_comes_first(
    store, batches, many, monkeypatch
):
    monkeypatch.setattr(repository, "MANY", many)
    for batch in batches:
        await store.ingest.store(batch, TENANT)
    await store.ingest.store([Score("helpful", False, trace_id="t1"), trace(1)], "other")

    for query, expected in {
        "score.helpful=FALSE": "t0",
        "score.helpful=true": "",
        "score.rating<3": "t1 t2",
        "score.rating>=2 model=large": "t2",
        "score.rating=4.5|7": "t3 t4",
        'score."topic"=billing': "t5",
        "score.rating=null": "t0 t5",
        "score.rating!=null -score.rating=2": "t3 t4",
    }.items():
        assert await found(store, query) == expected.split(), query
    assert await store.explore.count(TENANT, "score.rating<3") == 2
    assert await summaries(store) == {"helpful": (1, 0), "rating": (2, 3.25), "topic": (1, None)}
    assert (await summaries(store, "model=large"))["rating"] == (1, 2)
    worst = (await store.scores.history(TENANT, "rating")).examples
    assert [(each.first_trace_id, each.target_at.minute) for each in worst] == [("t1", 1), ("t3", 3)]


async def test_the_newer_score_of_a_source_replaces_its_earlier_one(store):
    first = Score("helpful", True, trace_id="t0", created_at=START)
    newer = replace(first, value=False, created_at=START + timedelta(1))
    others = [replace(first, source=f"{name}@example.com") for name in ("ada", "bob")]

    outcomes = [(await store.ingest.store([each], TENANT))[0] for each in (first, newer, first, *others)]

    assert outcomes[:3] == [Outcome.STORED, Outcome.STORED, Outcome.ALREADY_STORED]
    kept = await stored(store)
    assert sorted((each.source[:7], each.value) for each in kept) == [
        *[("<EMAIL>", True)] * 2,
        ("app", False),
    ]


async def test_a_bad_score_costs_only_itself(store):
    bad = [
        ("helpful", 3),
        ("rating", float("nan")),
        ("rating", [1]),
        ("topic", "x" * 65),
        ("", 1),
        ("a\0", 1),
    ]
    given = [{"name": name, "value": value, "trace_id": "t0"} for name, value in [("helpful", True), *bad]]
    given += [{"name": "rating", "value": 1}, "text"]
    given += [{"name": f"n{n}", "value": n, "trace_id": "t0"} for n in range(MAX_NAMES)]

    receipt = await store.scores.record(TENANT, given)

    assert [each.error for each in receipt.errors] == [
        "wrong_kind",
        *["invalid_record"] * 7,
        "too_many_names",
    ]
    assert "NaN" in receipt.errors[1].detail
    assert receipt.accepted == len(await stored(store)) == MAX_NAMES


async def test_a_name_is_defined_before_or_after_its_values(store):
    await store.scores.define(TENANT, "toxic", lower_is_better=True)
    await store.ingest.store(
        [trace(0), trace(1), Score("toxic", True, "t0"), Score("toxic", False, "t1")], TENANT
    )

    assert [each.first_trace_id for each in (await store.scores.history(TENANT, "toxic")).examples] == ["t0"]
    with pytest.raises(InputError, match="no category"):
        await store.scores.define(TENANT, "toxic", Kind.CATEGORY)
    assert (await store.scores.define(TENANT, "toxic", Kind.NUMBER)).lower_is_better
    assert await store.ingest.store([Score("toxic", 0.4, "t1")], TENANT) == [Outcome.STORED]


async def test_judges_labels_and_runs_are_scores_and_are_never_pooled(store):
    def judged(fingerprint, verdict, days=0):
        said = [DimensionScore("correct", verdict)]
        at = START + timedelta(days)
        return Judgment(trace_id="t0", created_at=at, dimensions=said, evaluator_fingerprint=fingerprint * 64)

    events = event("outcome", name="correct", value=False), event("feedback", kind="thumbs_down", value=True)
    records = [trace(0), judged("a", Verdict.PASS), judged("b", Verdict.FAIL), judged("c", Verdict.PASS)]
    await store.ingest.store([*records, run(turn(*events, event("outcome", name="file", value={})))], TENANT)
    await store.ingest.store([judged("c", Verdict.UNCLEAR, days=1)], TENANT)
    await store.score_repository.save_labels(
        TENANT, [Label("t0", "correct", Verdict.FAIL, "ada")], drawn=False
    )

    assert {key: sums for key, sums in (await summaries(store)).items() if sums[0]} == {
        f"correct@{'a' * 12}": (1, 1),
        f"correct@{'b' * 12}": (1, 0),
        "correct@label": (1, 0),
        "correct@run": (1, 0),
        "feedback@run": (1, None),
    }
    assert await found(store, "score.correct=true score.correct@label=false") == ["t0"]
    await store.ingest.store([Score("correct", False, "t0", comment="a\0b\ud800")], TENANT)
    assert await found(store, "score.correct=true") == []


async def test_scores_are_erased_with_their_target(store):
    await store.ingest.store([*TARGETS, *SCORES, Score("rating", 1, session_id="never")], TENANT)
    assert {each.comment for each in await stored(store)} == {"Ask <EMAIL>", "Slow about the parcel", None}

    await store.retention.delete(TENANT, f"user_id_hash={hash_user('ada')}")
    assert [each.comment for each in await stored(store) if each.session_id == "s1"] == [None]
    for query in ("session_id=s1", "session_id=never", "agent_run_id=r1", "ask"):
        assert (await store.retention.preview_delete(TENANT, query)).scores == 1
        assert (await store.retention.delete(TENANT, query)).scores == 1

    assert await values(store) == {("rating", "q1", 2)}
    assert list(await summaries(store)) == ["rating"]


async def test_scores_are_exported_in_the_order_of_their_targets(store):
    for number in 3, 1, 2:
        await store.ingest.store([trace(number), Score("rating", -number, f"t{number}")], TENANT)
    assert [each.trace_id for each in await stored(store)] == ["t1", "t2", "t3"]


async def test_a_preview_counts_each_score_that_goes_once(store):
    records = (
        trace(0, prompt_redacted="My parcel"),
        trace(1),
        run(turn(event("outcome", name="done", value=True))),
    )
    said = ("a", "t0", None), ("b", "t0", "parcel"), ("a", "t1", "parcel"), ("b", "t1", None)
    scores = [Score(name, True, trace_id, comment=comment) for name, trace_id, comment in said]
    await store.ingest.store([*records, *scores], TENANT)

    assert (await store.retention.preview_prune(TENANT, START + timedelta(1))).scores == 5
    assert (await store.retention.preview_delete(TENANT, "parcel")).scores == 3
    assert (await store.retention.delete(TENANT, "parcel")).scores == 3


async def test_scores_are_pruned_with_their_target_and_expire_without_one(store, monkeypatch):
    await store.ingest.store([*TARGETS, *SCORES, Score("rating", 1, trace_id="never")], TENANT)

    await store.retention.prune(TENANT, START + timedelta(minutes=3, seconds=30))
    assert {target for _, target, _ in await values(store)} == {"s1", "r1", "never"}

    monkeypatch.setattr(table, "utc_now", lambda: utc_now() + timedelta(31))
    await store.ingest.store([Score("rating", 5, trace_id="t4")], TENANT)
    assert {target for _, target, _ in await values(store)} == {"s1", "r1", "t4"}


async def test_undoing_an_import_takes_its_scores_and_those_of_its_calls(store):
    await store.ingest.store([trace(1)], TENANT)
    records = trace(0), Score("rating", 1, "t1"), Score("rating", 1, "never")
    summary = await store.using(origin=Import.of("file")).ingest.import_all([Entry("", records)], TENANT)
    await store.ingest.store([Score("helpful", True, "t0"), Score("helpful", True, "t1")], TENANT)

    await store.retention.undo_import(TENANT, summary.import_id)

    assert await values(store) == {("helpful", "t1", True)}


@pytest.mark.parametrize(
    ("query", "said"),
    [
        (
            "score.helpfull!=true",
            "No score is named 'helpfull'. Did you mean 'helpful'.*helpful, rating, topic",
        ),
        ("score.helpful!=maybe", "'helpful' is a flag"),
        ("score.helpful>3", "'helpful' is a flag"),
        ("score.rating=good", "'rating' is a number"),
        ("score.rating!=true", "'rating' is a number"),
        ("score.topic<3", "'topic' is a category"),
        ("judge.corect!=pass", "No judged question is named 'corect'. Did you mean 'correct'"),
    ],
)
async def test_a_filter_with_a_wrong_score_is_refused_everywhere(store, query, said):
    given = {"helpful": True, "rating": 4, "topic": "tax"}
    verdicts = [DimensionScore("correct", Verdict.PASS)]
    judged = Judgment(trace_id="t0", dimensions=verdicts, evaluator_fingerprint="a" * 64)
    await store.ingest.store([trace(0), judged, *(Score(*each, "t0") for each in given.items())], TENANT)

    async def export(kind):
        return [each async for each in store.export.lines(TENANT, kind, query)]

    for asking in (
        *(use(TENANT, query) for use in (store.explore.page, store.explore.count, store.scores.summaries)),
        *(use(TENANT, query) for use in (store.retention.preview_delete, store.retention.delete)),
        *map(export, ("traces", "judgments", "scores")),
        store.judge_results.pass_rates(TENANT, where=query),
        store.compare.run(TENANT, CompareRequest("model=small", query)),
    ):
        with pytest.raises(InputError, match=said):
            await asking
    assert await found(store, "score.helpful=yes score.rating=4|null score.topic!=3") == ["t0"]


async def test_a_score_that_is_only_defined_may_be_read_but_selects_no_deletion(store):
    await store.ingest.store([trace(0)], TENANT)
    await store.scores.define(TENANT, "keep")
    assert await found(store, "score.keep!=true judge.safe!=pass") == ["t0"]
    for query in ("score.keep!=true", "judge.safe!=pass"):
        with pytest.raises(InputError, match="is named"):
            await store.retention.delete(TENANT, query)


async def test_a_repeated_score_is_not_replaced_by_one_from_before_the_repeat(store):
    def said(value, hours):
        return Score("helpful", value, "t0", created_at=START + timedelta(hours=hours))

    for score in (said(True, 1), said(True, 3), said(True, 0), said(False, 2)):
        await store.ingest.store([trace(0), score], TENANT)
    assert await stored(store) == [replace(said(True, 1), tenant_id=TENANT)]
    await store.ingest.store([said(False, 4)], TENANT)
    assert await values(store) == {("helpful", "t0", False)}


async def test_a_request_without_a_call_has_its_scores_until_its_spans_go(store):
    def span(name):
        return SpanRecord(name, "cached", started_at=START, ended_at=START, request_id=name, session_id=name)

    await store.ingest.store([span("q1"), Score("helpful", False, request_id="q2")], TENANT)
    await store.ingest.store([span("q2"), Score("helpful", True, request_id="q1")], TENANT)
    assert await summaries(store) == {"helpful": (2, 0.5)}

    assert (await store.retention.delete(TENANT, "session_id=q1")).scores == 1
    assert await values(store) == {("helpful", "q2", False)}
    await store.retention.prune(TENANT, START + timedelta(1))
    assert await stored(store) == []


async def test_verdicts_and_labels_are_stored_once_even_if_their_export_is_read_back(store):
    verdicts = [DimensionScore("correct", Verdict.PASS), DimensionScore("safe", Verdict.UNCLEAR)]
    judged = Judgment(trace_id="t0", dimensions=verdicts, evaluator_fingerprint="a" * 64)
    await store.ingest.store([trace(0), Score("correct", True, "t0", source=f"judge:{'a' * 12}")], TENANT)
    await store.ingest.store([judged], TENANT)
    await store.labelling.save(TENANT, "t0", {"correct": Verdict.FAIL, "safe": Verdict.UNCLEAR}, "ada")
    exported = await stored(store)
    await store.ingest.store(exported)

    assert len(exported) == len(await stored(store)) == 2
    assert len(await store.labelling.of_trace(TENANT, "t0")) == 2
    assert await found(store, "judge.safe=unclear judge.correct=pass") == ["t0"]


async def test_a_worst_example_shows_the_answer_that_ended_its_request(store):
    calls = [trace(n, request_id="r", session_id="s") for n in range(3)]
    await store.ingest.store(calls)
    targets = {
        "call": {"trace_id": calls[1].trace_id},
        "request": {"request_id": "r"},
        "session": {"session_id": "s"},
    }
    await store.scores.record(
        TENANT, [{"name": name, "value": False, **each} for name, each in targets.items()]
    )

    shown = [(await store.scores.history(TENANT, name)).examples[0].answer_trace_id for name in targets]
    assert shown == [calls[n].trace_id for n in (1, 2, 2)]
